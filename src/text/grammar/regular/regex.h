#pragma once

#include <cstdint>
#include <string_view>

#include "text/grammar/regular/terms.h"

namespace foveal {

/// The texts that match a term and have between `least` and `most` characters. Lengths are kept
/// apart because a counter follows them for nothing, while an automaton needs a state for each.
struct Language {
  Term term = Terms::kAnything;
  int32_t least = 0;
  int32_t most = kUnbounded;
};

Language intersection(const Language& a, const Language& b, Terms& terms);

/// The same texts as one term.
Term term_of(const Language& language, Terms& terms);

enum class RegexScope {
  kAnywhere,  // JSON Schema's `pattern`: it may match any part of the text.
  kWhole,     // It matches the whole text, and its dot matches line breaks too.
};

/// The texts that a pattern matches. Throws RequestError; call it through `run_xgrammar`.
Language regex_language(std::string_view pattern, RegexScope scope, Terms& terms);

}  // namespace foveal
