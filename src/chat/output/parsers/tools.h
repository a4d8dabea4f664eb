#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chat/output/parsers/value_type.h"
#include "chat/request/tools.h"

namespace foveal {

/// What a parser must know of the tools: their names, and the types of their parameters.
class ToolSignatures {
 public:
  ToolSignatures() = default;
  explicit ToolSignatures(const std::vector<Tool>& tools);

  bool has(std::string_view tool) const { return tools_.contains(tool); }

  bool has_name_starting(std::string_view start) const {
    const auto next = tools_.lower_bound(start);
    return next != tools_.end() && next->first.starts_with(start);
  }

  /// The result must not outlive this object.
  ValueType type_of(std::string_view tool, std::string_view parameter) const;

 private:
  /// Each tool's `parameters`, copied from the request; null if it has none.
  std::map<std::string, std::shared_ptr<const Json>, std::less<>> tools_;
};

}  // namespace foveal
