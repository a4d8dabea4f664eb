#include "chat/output/parsers/tools.h"

#include <nlohmann/json.hpp>

#include "base/limits.h"

namespace foveal {

void check_tool_count(const Field& list) {
  if (!list.is_list()) return;
  require_at_most(request_limits().tools, list.size(), "tools", list.path(), "FOVEAL_MAX_TOOLS");
}

std::vector<Tool> parse_tools(const Field& list) {
  check_tool_count(list);
  std::vector<Tool> tools;
  for (size_t i = 0; list && i < list.size(); ++i) {
    const Field item = list.item(i);
    if (const Field type = item["type"]) type.one_of({"function"});
    const Field function = item["function"];
    const Field name = function["name"];
    if (name.text().empty() || name.text().size() > kMaxToolNameBytes) {
      throw bad_value(name.path(), "must have 1 to {} bytes, not {}", kMaxToolNameBytes,
                      name.text().size());
    }
    if (name.text().find_first_of("<>\r\n") != std::string_view::npos) {
      throw bad_value(name.path(), "{} must hold no line break or angle bracket, which end a name",
                      quote(name.text()));
    }
    const Field parameters = function["parameters"];
    if (parameters && !parameters.is_object()) throw parameters.mismatch("a JSON schema");
    tools.push_back({name.text(), function["strict"].optional_boolean(), parameters});
  }
  return tools;
}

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
