#include "server/api/anthropic/tools.h"

#include <map>
#include <set>

#include "base/limits.h"
#include "server/api/blocks/hosted_tools.h"

namespace foveal {

bool changes_tools(std::string_view type) {
  return type == "tool_addition" || type == "tool_removal";
}

std::vector<Tool> read_anthropic_tools(const Field& list, std::span<const Field> changes) {
  std::vector<Tool> tools;
  std::map<std::string_view, size_t> places;
  HostedTools hosted;
  const auto add = [&](const Field& tool, bool may_redefine) {
    if (const Field type = tool["type"]; type && type.text() != "custom") {
      if (hosted.skips(type.text())) return;
      throw not_supported(tool.path(), "a tool of type " + quote(type.text()));
    }
    const Field schema = tool["input_schema"];
    if (!schema.is_object()) throw schema.mismatch("an object");
    Tool parsed = parse_flat_tool(tool, schema);
    const auto [place, is_new] = places.emplace(parsed.name, tools.size());
    if (!is_new && may_redefine) {
      tools[place->second] = std::move(parsed);
    } else {
      tools.push_back(std::move(parsed));
    }
    require_at_most(request_limits().tools, tools.size(), "tools", tool.path(), "FOVEAL_MAX_TOOLS");
  };
  for (size_t i = 0, count = count_tools(list); i < count; ++i) add(list.item(i), false);

  std::set<std::string_view> removed;
  for (const Field& change : changes) {
    const Field tool = change["tool"];
    const bool is_definition =
        tool["type"].one_of({"tool_reference", "tool_definition"}) == "tool_definition";
    const Field name = (is_definition ? tool["definition"] : tool)["name"];
    if (change["type"].text() == "tool_removal") {
      removed.insert(name.text());
      continue;
    }
    removed.erase(name.text());
    if (is_definition) {
      add(tool["definition"], true);
    } else if (!places.contains(name.text())) {
      throw bad_value(name.path(), "{} is not among the tools", quote(name.text()));
    }
  }
  std::erase_if(tools, [&](const Tool& tool) { return removed.contains(tool.name); });
  hosted.log();
  return tools;
}

}  // namespace foveal
