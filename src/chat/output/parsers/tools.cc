#include "chat/output/parsers/tools.h"

#include <nlohmann/json.hpp>

namespace foveal {

ToolSignatures::ToolSignatures(const std::vector<Tool>& tools) {
  for (const Tool& tool : tools) {
    const Json* parameters = tool.parameters.json();
    tools_.emplace(tool.name, parameters ? std::make_shared<const Json>(*parameters) : nullptr);
  }
}

ValueType ToolSignatures::type_of(std::string_view tool, std::string_view parameter) const {
  const auto found = tools_.find(tool);
  if (found == tools_.end() || !found->second) return {};
  return {*found->second, std::string(parameter)};
}

}  // namespace foveal
