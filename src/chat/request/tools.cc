#include "chat/request/tools.h"

#include "base/limits.h"

namespace foveal {

std::string_view checked_tool_name(const Field& name) {
  if (name.text().empty() || name.text().size() > kMaxToolNameBytes) {
    throw bad_value(name.path(), "must have 1 to {} bytes, not {}", kMaxToolNameBytes,
                    name.text().size());
  }
  if (name.text().find_first_of("<>\r\n") != std::string_view::npos) {
    throw bad_value(name.path(), "{} must hold no line break or angle bracket, which end a name",
                    quote(name.text()));
  }
  return name.text();
}

size_t count_tools(const Field& list) {
  if (!list) return 0;
  require_at_most(request_limits().tools, list.size(), "tools", list.path(), "FOVEAL_MAX_TOOLS");
  return list.size();
}

std::vector<Tool> parse_tools(const Field& list) {
  std::vector<Tool> tools;
  for (size_t i = 0, count = count_tools(list); i < count; ++i) {
    const Field item = list.item(i);
    if (const Field type = item["type"]) type.one_of({"function"});
    const Field function = item["function"];
    const std::string_view name = checked_tool_name(function["name"]);
    const Field parameters = function["parameters"];
    if (parameters && !parameters.is_object()) throw parameters.mismatch("a JSON schema");
    tools.push_back({name, function["strict"].optional_boolean(), parameters, item.json()});
  }
  return tools;
}

Tool parse_flat_tool(const Field& tool, const Field& parameters) {
  parameters.object();
  return {.name = checked_tool_name(tool["name"]),
          .strict = tool["strict"].optional_boolean(),
          .parameters = parameters,
          .description = tool["description"].optional_text(),
          .input_examples = tool["input_examples"].json(),
          .output_schema = tool["output_schema"].json()};
}

}  // namespace foveal
