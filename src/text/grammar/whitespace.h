#pragma once

#include <string>
#include <string_view>

#include "text/grammar/grammar_spec.h"

namespace foveal {

/// A request's `whitespace_pattern`, with `\s` narrowed to the white space that JSON allows. Throws
/// RequestError if it could match anything else.
std::string json_whitespace(std::string_view pattern);

/// The pattern for what may stand between the parts of a spec's JSON. Throws RequestError.
std::string whitespace_of(const GrammarSpec& spec);

}  // namespace foveal
