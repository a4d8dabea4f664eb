#include "server/api/anthropic/tools.h"

#include <map>
#include <set>

#include "base/limits.h"
#include "server/api/anthropic/builtin_tools.h"
#include "server/api/blocks/hosted_tools.h"

namespace foveal {
namespace {

Tool read_anthropic_tool(const Field& tool, PromptRequest& request) {
  if (const Field type = tool["type"]; type && type.text() != "custom") {
    if (std::optional<Tool> builtin = builtin_anthropic_tool(tool, request)) {
      return std::move(*builtin);
    }
    throw bad_value(tool.path(),
                    "foveal does not know the arguments of a tool of type {}; declare it with an "
                    "input_schema and no type",
                    quote(type.text()));
  }
  const Field schema = tool["input_schema"];
  if (!schema.is_object()) throw schema.mismatch("an object");
  return parse_flat_tool(tool, schema);
}

}  // namespace

bool changes_tools(std::string_view type) {
  return type == "tool_addition" || type == "tool_removal";
}

std::vector<Tool> read_anthropic_tools(const Field& list, std::span<const Field> changes,
                                       PromptRequest& request) {
  std::vector<Tool> tools;
  std::map<std::string_view, size_t> places;
  HostedTools hosted;
  const auto add = [&](const Field& tool, bool may_redefine) {
    if (tool["type"] && hosted.skips(tool["type"].text())) return;
    Tool parsed = read_anthropic_tool(tool, request);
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
