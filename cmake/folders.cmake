# One folder under src/ is one library, and the folder of the same name under tests/ tests it.

# foveal_folder(<folder> [USES <folder>...] [LINKS <library>...] [PUBLIC_LINKS <library>...])
#
# Builds src/<folder> and its subfolders. Its include path holds only links to the folders that it
# USES, directly or not, so an include that points the wrong way fails the build.
function(foveal_folder folder)
  cmake_parse_arguments(arg "" "" "USES;LINKS;PUBLIC_LINKS" ${ARGN})
  string(REPLACE "/" "_" name "${folder}")
  set(target "foveal_${name}")

  set(include_root "${PROJECT_BINARY_DIR}/folders/${name}")
  get_filename_component(parent "${include_root}/${folder}" DIRECTORY)
  file(MAKE_DIRECTORY "${parent}")
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/src/${folder}" "${include_root}/${folder}" SYMBOLIC)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "src/${folder}/*.cc" "src/${folder}/*.cu")
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(${target} STATIC ${sources})
  foreach(source ${sources})
    # Highway includes a source once for each instruction set, and kernels keep their own names.
    if(source MATCHES "kernels\\.cc$|\\.cu$")
      set_source_files_properties("${source}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
  endforeach()
  target_include_directories(${target} PUBLIC "${include_root}")
  foveal_targets_of(used ${arg_USES})
  target_link_libraries(${target} PUBLIC ${used} ${arg_PUBLIC_LINKS} PRIVATE ${arg_LINKS})
endfunction()

function(foveal_targets_of result)
  list(TRANSFORM ARGN REPLACE "/" "_")
  list(TRANSFORM ARGN PREPEND "foveal_")
  set(${result} ${ARGN} PARENT_SCOPE)
endfunction()

# foveal_tests(<folder> USES <folder>... [LINKS <library>...])
#
# In tests/<folder>, each *_probe.cc is a program that the Python tests drive; the other sources,
# with those of its subfolders, make the GoogleTest program <folder>_test.
function(foveal_tests folder)
  cmake_parse_arguments(arg "" "" "USES;LINKS" ${ARGN})
  string(REPLACE "/" "_" name "${folder}")
  foveal_targets_of(used ${arg_USES})

  file(GLOB probes CONFIGURE_DEPENDS "tests/${folder}/*_probe.cc")
  foreach(source ${probes})
    get_filename_component(probe "${source}" NAME_WE)
    foveal_test_program(${probe} "${source}" "${used};${arg_LINKS}")
  endforeach()

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "tests/${folder}/*.cc")
  list(FILTER sources EXCLUDE REGEX "_probe\\.cc$")
  if(sources)
    foveal_test_program(${name}_test "${sources}"
                        "${used};${arg_LINKS};GTest::gmock;GTest::gtest;GTest::gtest_main")
    add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  endif()
endfunction()

function(foveal_test_program target sources libraries)
  add_executable(${target} EXCLUDE_FROM_ALL ${sources})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${target} PRIVATE ${libraries})
  # Test bodies compile several times faster unoptimized; the code under test is optimized.
  target_compile_options(${target} PRIVATE -O0)
  add_dependencies(tests ${target})
endfunction()
