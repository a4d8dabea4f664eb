#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "chat/request/request.h"

namespace foveal {

/// Whether a block of this type, in a system message, adds or removes a tool.
bool changes_tools(std::string_view type);

/// The tools in effect after the blocks `changes`, since a template takes one list for the whole
/// conversation. `request` keeps what they refer to. Throws RequestError.
std::vector<Tool> read_anthropic_tools(const Field& list, std::span<const Field> changes,
                                       PromptRequest& request);

}  // namespace foveal
