#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/output/parsers/value_type.h"
#include "chat/request/field.h"

namespace foveal {

constexpr size_t kMaxToolNameBytes = 256;

/// A function that a request declares. It refers to the request's JSON.
struct Tool {
  std::string_view name;
  std::optional<bool> strict;
  Field parameters;  // An object, or absent.
};

/// Throws RequestError if `list` is a list of more than FOVEAL_MAX_TOOLS.
void check_tool_count(const Field& list);

/// Reads a list of tools in OpenAI's format. Throws RequestError.
std::vector<Tool> parse_tools(const Field& list);

/// What a parser must know of the tools: their names, and the types of their parameters.
class ToolSignatures {
 public:
  ToolSignatures() = default;
  explicit ToolSignatures(const std::vector<Tool>& tools);

  bool has(std::string_view tool) const { return tools_.contains(tool); }

  /// The result must not outlive this object.
  ValueType type_of(std::string_view tool, std::string_view parameter) const;

 private:
  /// Each tool's `parameters`, copied from the request; null if it has none.
  std::map<std::string, std::shared_ptr<const Json>, std::less<>> tools_;
};

}  // namespace foveal
