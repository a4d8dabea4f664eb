# Each tests/fuzz/*_fuzzer.cc is a libFuzzer program of the address sanitizer's build. Other builds
# list the sources too, so that the linter reads them.
add_custom_target(fuzzers)

function(foveal_fuzz_sources target)
  list(TRANSFORM ARGN PREPEND tests/fuzz/)
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  # libFuzzer looks the entry points up.
  target_compile_options(${target} PRIVATE -O1 -fvisibility=default)
endfunction()

foveal_fuzz_sources(fuzz_harness harness.cc)
target_link_libraries(fuzz_harness PUBLIC foveal_base simdjson::simdjson)
foveal_fuzz_sources(fuzz_json_mutator json_mutator.cc)

# foveal_fuzzer(<name> [JSON] USES <folder>...). With JSON, inputs are mostly mutated as trees.
function(foveal_fuzzer name)
  cmake_parse_arguments(arg "JSON" "" "USES" ${ARGN})
  foveal_targets_of(used ${arg_USES})
  foveal_fuzz_sources(fuzz_${name} ${name}_fuzzer.cc)
  target_link_libraries(fuzz_${name} PUBLIC ${used})
  if(NOT FOVEAL_SANITIZE STREQUAL "address")
    return()
  endif()
  add_executable(${name}_fuzzer EXCLUDE_FROM_ALL)
  target_link_libraries(${name}_fuzzer PRIVATE fuzz_${name} fuzz_harness)
  if(arg_JSON)
    target_link_libraries(${name}_fuzzer PRIVATE fuzz_json_mutator)
  endif()
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  # Away from the video decoder, so that no input can start it.
  set_target_properties(${name}_fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY fuzz/${name})
  add_dependencies(fuzzers ${name}_fuzzer)
endfunction()

foveal_fuzzer(safetensors JSON USES checkpoint)
foveal_fuzzer(quantization JSON USES layers)
foveal_fuzzer(tokenizer JSON USES text/tokenizer)
foveal_fuzzer(schema JSON USES text/grammar)
foveal_fuzzer(bmp_exif USES media/image)
foveal_fuzzer(image USES media/image)
foveal_fuzzer(document USES media/document)
foveal_fuzzer(matroska USES media/video)
foveal_fuzzer(tool_calls USES chat)
foveal_fuzzer(jinja USES text/template)
foveal_fuzzer(url USES media/source)
foveal_fuzzer(request JSON USES server/api)
