#pragma once

#include <string>

#include "text/grammar/grammar_spec.h"

namespace xgrammar {
class TokenizerInfo;
}

namespace foveal {

/// A spec that `to_network` does not take, as a grammar in xgrammar's EBNF. Call it through
/// `run_xgrammar`.
std::string to_ebnf(const GrammarSpec& spec, const xgrammar::TokenizerInfo& vocabulary);

/// Whether the text of a kEbnf spec is in Lark's syntax instead.
bool is_lark(const GrammarSpec& spec);

}  // namespace foveal
