#pragma once

#include <string_view>

namespace foveal {

/// Estimates the work of compiling a grammar in EBNF as xgrammar prints it. Repeats are unrolled,
/// and then the vocabulary is tried at every position; those in fixed text count for a fraction.
double count_positions(std::string_view ebnf);

}  // namespace foveal
