#pragma once

#include <optional>

#include "chat/request/request.h"

namespace foveal {

/// Anthropic's bash, text editor, memory and computer tools are run by the client, but a request
/// declares them by type alone, since Claude knows their arguments. This gives another model the
/// same tool as a function, or nothing for any other type. `request` keeps what is made for it.
/// Throws RequestError.
std::optional<Tool> builtin_anthropic_tool(const Field& tool, PromptRequest& request);

}  // namespace foveal
