#pragma once

#include <string>

#include "text/grammar/grammar_spec.h"

namespace xgrammar {
class TokenizerInfo;
}

namespace foveal {

/// Throws RequestError if the spec is past a limit on its text. It takes one pass.
void check_size(const GrammarSpec& spec);

/// Any kind of spec as a grammar in xgrammar's EBNF. Call it through `run_xgrammar`.
std::string to_ebnf(const GrammarSpec& spec, const xgrammar::TokenizerInfo& vocabulary);

/// Whether the text of a kEbnf spec is in Lark's syntax instead.
bool is_lark(const GrammarSpec& spec);

}  // namespace foveal
