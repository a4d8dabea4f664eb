#pragma once

#include "text/jinja/syntax.h"

namespace foveal {

/// Whether a template loops over the content of a message that it got by looping over `messages`,
/// directly or through variables and macro arguments. This is how vLLM tells that a template takes
/// a list of parts.
bool loops_over_content(const jinja::Block& program);

}  // namespace foveal
