#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "chat/request/field.h"

namespace foveal {

constexpr size_t kMaxToolNameBytes = 256;

/// A function that a request declares. It refers to the request's JSON.
struct Tool {
  std::string_view name;
  std::optional<bool> strict;
  Field parameters;  // An object, or absent.
  /// The tool as sent in chat's format, which templates take as it is. If it is null, they are
  /// given a tool made of the other members.
  const Json* source = nullptr;
  std::optional<std::string_view> description;
  const Json* input_examples = nullptr;
  const Json* output_schema = nullptr;
};

/// Throws RequestError for a name that a model could not write in a call.
std::string_view checked_tool_name(const Field& name);

/// The length of a list of tools, or 0 if it is absent. Throws RequestError past FOVEAL_MAX_TOOLS.
size_t count_tools(const Field& list);

/// Reads a list of tools in chat's format. Throws RequestError.
std::vector<Tool> parse_tools(const Field& list);

/// Reads a tool of Responses or Messages, whose members are not nested in `function`. Throws
/// RequestError.
Tool parse_flat_tool(const Field& tool, const Field& parameters);

}  // namespace foveal
