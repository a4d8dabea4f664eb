# xgrammar, from the sources that `make` unpacks, and the folder that wraps it.
set(xgrammar_root "${PROJECT_SOURCE_DIR}/.env/xgrammar")

# Each source gets the least optimization that its job allows: masks are filled at every step,
# automata are built once for a grammar, and the converters only read its text.
set(xgrammar_O2 earley_parser grammar_compiler grammar_matcher)
set(xgrammar_O1 fsm fsm_builder grammar_builder grammar_functor suffix_automata tokenizer_info)
set(xgrammar_O0 compiled_grammar grammar grammar_parser grammar_printer json_schema_converter
                lark_converter regex_converter structural_tag support/recursion_guard)
add_library(xgrammar STATIC)
foreach(level O2 O1 O0)
  foreach(name ${xgrammar_${level}})
    set(source "${xgrammar_root}/cpp/${name}.cc")
    target_sources(xgrammar PRIVATE "${source}")
    set_source_files_properties("${source}" PROPERTIES COMPILE_OPTIONS "-${level};-w")
  endforeach()
endforeach()
# Small sources that spend their time in the same headers are compiled as one.
file(GLOB small_sources "${xgrammar_root}/cpp/converter_ext/*.cc" "${xgrammar_root}/cpp/testing.cc")
list(TRANSFORM small_sources REPLACE "^.*/cpp/(.*)$" "#include <\\1>\n")
list(JOIN small_sources "" includes)
set(joined "${PROJECT_BINARY_DIR}/xgrammar_small.cc")
file(CONFIGURE OUTPUT "${joined}" CONTENT "${includes}")
target_sources(xgrammar PRIVATE "${joined}")
set_source_files_properties("${joined}" PROPERTIES COMPILE_OPTIONS "-O0;-w"
                            INCLUDE_DIRECTORIES "${xgrammar_root}/cpp")

set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 UNITY_BUILD OFF
                      EXPORT_COMPILE_COMMANDS OFF COMPILE_WARNING_AS_ERROR OFF)
target_include_directories(xgrammar SYSTEM
  PUBLIC "${xgrammar_root}/include" "${xgrammar_root}/3rdparty/dlpack/include"
  PRIVATE "${xgrammar_root}/3rdparty/picojson")
# Its messages go to the two functions of src/text/grammar/library.cc.
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_LOG_CUSTOMIZE=1)

foveal_folder(text/grammar USES text/tokenizer LINKS xgrammar)
