# xgrammar, from the sources that `make` unpacks, and the folder that wraps it.
set(xgrammar_root "${PROJECT_SOURCE_DIR}/.env/xgrammar")

# Each source gets the least optimization that its job allows: masks are filled at every step,
# automata are built once for a grammar, and the converters only read its text.
set(xgrammar_O2 earley_parser grammar_compiler grammar_matcher)
set(xgrammar_O1 fsm fsm_builder grammar_builder grammar_functor suffix_automata tokenizer_info)
set(xgrammar_O0 compiled_grammar grammar grammar_parser grammar_printer json_schema_converter
                lark_converter regex_converter structural_tag support/recursion_guard)

# xgrammar cannot be interrupted, so four of its sources are compiled from copies that call
# src/text/grammar/budget.cc in their long loops.
function(xgrammar_edit name found replacement)
  if(NOT DEFINED text_of_${name})
    file(READ "${xgrammar_root}/cpp/${name}.cc" text_of_${name})
  endif()
  string(FIND "${text_of_${name}}" "${found}" place)
  if(place LESS 0)
    message(FATAL_ERROR "xgrammar's ${name}.cc no longer has: ${found}")
  endif()
  string(REPLACE "${found}" "${replacement}" text "${text_of_${name}}")
  set(text_of_${name} "${text}" PARENT_SCOPE)
endfunction()
macro(xgrammar_checkpoint name before bytes)
  xgrammar_edit(${name} "${before}" "Checkpoint(${bytes}); ${before}")
endmacro()

xgrammar_checkpoint(earley_parser "tmp_process_state_queue_.pop()" 0)
xgrammar_checkpoint(fsm "edges_[from].push_back({min, max, to})" "sizeof(FSMEdge)")
xgrammar_checkpoint(grammar_builder "grammar_->grammar_expr_indptr_.push_back("
                    "4 * (3 + grammar_expr.data_len)")
xgrammar_checkpoint(grammar_compiler "while (skip_ptr < skip_size && token_edge_accepted" 0)
xgrammar_checkpoint(grammar_compiler "bool definite_accept_since_second_char = true" 0)
xgrammar_checkpoint(grammar_compiler "compiled_grammar_impl->adaptive_token_mask_cache[state] ="
                    "MemorySize(cur_adaptive_token_mask_cache)")
xgrammar_edit(grammar_compiler "thread_pool->Execute("
              "thread_pool->Execute(RunUnderBudget, CurrentBudget(), ")
# Its cache of whole grammars would keep an interruption for ever, and foveal has its own.
xgrammar_edit(grammar_compiler "grammar_level_cache_.Get(GrammarKey{ebnf_str, root_rule_name})"
              "no_cache_compiler_.CompileGrammar(ebnf_str, root_rule_name)")
set(xgrammar_hooks "#include <functional>
namespace xgrammar {
void Checkpoint(std::size_t bytes);
void* CurrentBudget();
void RunUnderBudget(void* budget, const std::function<void()>& task);
}
")

add_library(xgrammar STATIC)
foreach(level O2 O1 O0)
  foreach(name ${xgrammar_${level}})
    set(source "${xgrammar_root}/cpp/${name}.cc")
    if(DEFINED text_of_${name})
      set(source "${PROJECT_BINARY_DIR}/xgrammar_${name}.cc")
      file(CONFIGURE OUTPUT "${source}" CONTENT "@xgrammar_hooks@@text_of_${name}@" @ONLY)
      set_source_files_properties("${source}" PROPERTIES INCLUDE_DIRECTORIES "${xgrammar_root}/cpp")
    endif()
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

foveal_folder(text/grammar USES text/tokenizer LINKS xgrammar utf8proc)
