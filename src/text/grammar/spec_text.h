#pragma once

#include <string>

#include "base/json.h"
#include "text/grammar/grammar_spec.h"

namespace foveal {

/// Throws RequestError if the spec is past a limit on its text. It takes one pass.
void check_size(const GrammarSpec& spec);

/// The text of a schema, once its size is checked. Throws RequestError.
Json parse_spec(const std::string& text);

/// The same for a structural tag, which it gives in the form that has a `format`.
Json parse_structural_tag(const std::string& text);

}  // namespace foveal
