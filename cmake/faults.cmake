# For tests: the program and the Python package's library once more, as fault_probe and
# faulty/libfoveal.so, with back ends that fail on request. The linker sends every call of
# Engine::load through tests/faults/inject.cc, so the product holds none of this.
set(load_symbol _ZN6foveal6Engine4loadERKNS_13EngineOptionsE)

add_library(faults_probe STATIC EXCLUDE_FROM_ALL tests/faults/kernel_faults.cc
            tests/faults/device_faults.cc tests/faults/logit_recorder.cc)
target_include_directories(faults_probe PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_options(faults_probe PRIVATE -O0)
target_link_libraries(faults_probe PUBLIC foveal_engine)

add_library(injection_probe OBJECT EXCLUDE_FROM_ALL tests/faults/inject.cc)
target_compile_definitions(injection_probe PRIVATE FOVEAL_LOAD_SYMBOL="${load_symbol}")
target_link_libraries(injection_probe PUBLIC faults_probe)
target_link_options(injection_probe INTERFACE "LINKER:--wrap=${load_symbol}")

foveal_test_program(fault_probe src/commands/main.cc "foveal_commands;injection_probe")

add_library(faulty_library_probe SHARED EXCLUDE_FROM_ALL src/python/main.cc)
set_target_properties(faulty_library_probe PROPERTIES OUTPUT_NAME foveal
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/faulty")
target_link_libraries(faulty_library_probe PRIVATE foveal_python injection_probe)
target_link_options(faulty_library_probe PRIVATE "LINKER:--version-script=${python_exports}")
add_dependencies(tests faulty_library_probe)

foveal_tests(kernel_check USES kernel_check ${backends} LINKS faults_probe)
