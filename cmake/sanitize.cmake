# FOVEAL_SANITIZE=address (with undefined behaviour and leaks) or thread. It needs
# cmake/clang_toolchain.cmake, and is included last, since it changes every target.

# Other builds list these too, so that the linter reads them.
foreach(name report_file report_mapping)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL tests/sanitizers/${name}.cc)
  target_compile_options(${name} PRIVATE -fvisibility=default)
  target_compile_definitions(${name} PRIVATE FOVEAL_REPORTS="${PROJECT_BINARY_DIR}/reports"
                             FOVEAL_SYMBOLIZER="${FOVEAL_ROOT}/.env/sanitize/bin/llvm-symbolizer-22")
endforeach()
foreach(name report_probe confined_report_probe)
  add_executable(${name} EXCLUDE_FROM_ALL tests/sanitizers/report_probe.cc)
endforeach()
if(NOT FOVEAL_SANITIZE)
  return()
endif()
add_dependencies(tests report_probe confined_report_probe)

if(FOVEAL_SANITIZE STREQUAL "address")
  set(checks -fsanitize=address,undefined -fno-sanitize-recover=all)
  # A shared runtime can be preloaded into Python, which then loads libfoveal.so.
  set(runtime -shared-libsan "LINKER:-rpath,${FOVEAL_ROOT}/.env/sanitize/lib/clang/22/lib/linux")
  # libFuzzer steers by what these folders cover. The Matroska reader is a header, so its code is in
  # the fuzzer's own object.
  set(fuzzed "^(foveal_(net|checkpoint|text_.*|media_.*|chat|server_api)|fuzz_matroska)$")
  set(optimized "^foveal_(base|ops|backends_.*|text_(tokenizer|jinja)|media_image)$")
elseif(FOVEAL_SANITIZE STREQUAL "thread")
  set(checks -fsanitize=thread)
  set(fuzzed "^$")
  set(optimized "^foveal_(base|ops|backends_(host|cpu)|text_tokenizer|media_image)$")
else()
  message(FATAL_ERROR "FOVEAL_SANITIZE is '${FOVEAL_SANITIZE}', but must be address or thread")
endif()

# Optimizing instrumented code takes long, so it is done only where the tests spend their time.
set(CMAKE_CXX_FLAGS_RELEASE "-O0 -gline-tables-only -fno-omit-frame-pointer")
# That leaves the kernels two instruction sets on x86: SSE2 and AVX2.
target_compile_definitions(foveal_backends_cpu PRIVATE HWY_BROKEN_TARGETS=HWY_AVX3)

# Like every other library xgrammar stays uninstrumented, and so both builds share its objects.
set(uninstrumented xgrammar fuzz_json_mutator report_file report_mapping)
foreach(target fuzz_json_mutator report_file report_mapping)
  target_compile_options(${target} PRIVATE -w)
endforeach()
get_property(targets DIRECTORY PROPERTY BUILDSYSTEM_TARGETS)
foreach(target ${targets})
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "UTILITY" OR target IN_LIST uninstrumented)
    continue()
  endif()
  target_compile_options(${target} PRIVATE ${checks} -w)
  target_compile_definitions(${target} PRIVATE _GLIBCXX_ASSERTIONS)
  target_link_options(${target} PRIVATE ${checks})
  if(target MATCHES "${optimized}")
    target_compile_options(${target} PRIVATE -O1)
  endif()
  if(target MATCHES "${fuzzed}")
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endif()

  # A fuzzer has a runtime of its own, and prints its report.
  if(target MATCHES "_fuzzer$")
    continue()
  endif()
  target_link_options(${target} PRIVATE ${runtime})
  if(type STREQUAL "EXECUTABLE")
    set(reporter report_file)
    if(target MATCHES "^(foveal-video|foveal-pdf|confined_report_probe)$")
      set(reporter report_mapping)
    endif()
    target_link_libraries(${target} PRIVATE ${reporter})
    target_link_options(${target} PRIVATE "LINKER:--export-dynamic-symbol=__*san*")
  endif()
endforeach()
