# Each source in bench/ is a program that `make bench` builds.
add_custom_target(benchmarks)
file(GLOB benchmarks CONFIGURE_DEPENDS bench/*.cc)
foveal_targets_of(backend_targets ${backends})
foreach(source ${benchmarks})
  get_filename_component(name "${source}" NAME_WE)
  add_executable(${name} EXCLUDE_FROM_ALL "${source}")
  target_link_libraries(${name} PRIVATE ${backend_targets})
  add_dependencies(benchmarks ${name})
endforeach()

target_include_directories(cuda_ceilings SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(vision_tower PRIVATE foveal_engine)

target_include_directories(routing_server PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(routing_server PRIVATE foveal_cli)
add_dependencies(tests routing_server)
