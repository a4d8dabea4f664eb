#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "chat/request/tools.h"

namespace foveal {

/// Whether a block of this type, in a system message, adds or removes a tool.
bool changes_tools(std::string_view type);

/// The tools in effect after the blocks `changes`, since a template takes one list for the whole
/// conversation. Throws RequestError.
std::vector<Tool> read_anthropic_tools(const Field& list, std::span<const Field> changes);

}  // namespace foveal
