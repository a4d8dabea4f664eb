#include "server/api/responses/tools.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/limits.h"
#include "chat/output/parsers/json_syntax.h"
#include "chat/request/json_parser.h"

namespace foveal {
namespace {

const Json& custom_tool_schema() {
  static const Json kSchema = Json::parse(R"({"type": "object", "properties": {"input":
      {"type": "string", "description": "The whole input of the tool, as plain text."}},
      "required": ["input"], "additionalProperties": false})");
  return kSchema;
}

std::string paragraphs(std::string_view first, std::string_view second) {
  return fmt::format("{}{}{}", first, first.empty() || second.empty() ? "" : "\n\n", second);
}

}  // namespace

std::vector<std::string_view> ResponsesTools::add(const Field& list) {
  std::vector<std::string_view> names;
  for (size_t i = 0, count = count_tools(list); i < count; ++i) {
    const Field tool = list.item(i);
    if (tool["type"].text() != "namespace") {
      add_tool(tool, tool["namespace"], false, names);
      continue;
    }
    const Field members = tool["tools"];
    for (size_t j = 0, size = count_tools(members); j < size; ++j) {
      add_tool(members.item(j), tool, j == 0, names);
    }
  }
  return names;
}

/// `group` is the tool's namespace, or absent. Its description goes with its first member.
void ResponsesTools::add_tool(const Field& tool, const Field& group, bool opens_group,
                              std::vector<std::string_view>& names) {
  using enum DeclaredTool::Kind;
  const std::string_view type = tool["type"].text();
  const bool is_search = type == kSearchName && tool["execution"].equals(R"("client")");
  if (type != "function" && type != "custom" && !is_search) {
    if (hosted_.skips(type)) return;
    throw not_supported(tool.path(), "a tool of type " + quote(type));
  }
  DeclaredTool declared{.kind = is_search ? kSearch : type == "custom" ? kCustom : kFunction};
  Tool function = function_for(tool, declared.kind);
  declared.name = function.name;
  if (group) {
    declared.group = checked_tool_name(group.is_object() ? group["name"] : group);
    function.name = request_->keep(fmt::format("{}__{}", declared.group, declared.name));
    if (function.name.size() > kMaxToolNameBytes) {
      throw bad_value(tool["name"].path(), "may have at most {} bytes with its namespace, not {}",
                      kMaxToolNameBytes, function.name.size());
    }
  }
  if (opens_group && group["description"]) {
    function.description =
        request_->keep(paragraphs(group["description"].text(), function.description.value_or("")));
  }

  names.push_back(function.name);
  DeclaredTool& entry = declared_.try_emplace(std::string(function.name), declared).first->second;
  if (entry.group != declared.group) {
    throw bad_value(tool.path(), "would be offered as {}, as another tool is; rename one of them",
                    quote(function.name));
  }
  entry = std::move(declared);
  if (const auto [place, is_new] = places_.emplace(function.name, functions_.size()); !is_new) {
    functions_[place->second] = std::move(function);
    return;
  }
  functions_.push_back(std::move(function));
  require_at_most(request_limits().tools, functions_.size(), "tools", tool.path(),
                  "FOVEAL_MAX_TOOLS");
}

Tool ResponsesTools::function_for(const Field& tool, DeclaredTool::Kind kind) const {
  if (kind == DeclaredTool::Kind::kFunction) return parse_flat_tool(tool, tool["parameters"]);
  if (kind == DeclaredTool::Kind::kSearch) {
    tool["parameters"].object();
    return {.name = kSearchName,
            .parameters = tool["parameters"],
            .description = tool["description"].optional_text()};
  }
  Tool function = parse_flat_tool(tool, Field(custom_tool_schema(), tool.path()));
  if (const Field format = tool["format"];
      format && format["type"].one_of({"text", "grammar"}) != "text") {
    const std::string rule = fmt::format("The input must match this {} grammar:\n{}",
                                         format["syntax"].text(), format["definition"].text());
    function.description = request_->keep(paragraphs(function.description.value_or(""), rule));
  }
  return function;
}

std::string_view ResponsesTools::function_name(const Field& item) const {
  const std::string_view name = item["name"].text();
  const std::string_view group = item["namespace"].optional_text().value_or("");
  if (group.empty()) return name;
  return request_->keep(fmt::format("{}__{}", group, name));
}

void ResponsesTools::finish(InferenceRequest& request) {
  hosted_.log();
  request.prompts.conversation->tools = std::move(functions_);
  request.reply.declared_tools = std::move(declared_);
}

Json custom_tool_arguments(std::string_view input) { return {{"input", input}}; }

std::string custom_tool_input(const std::string& arguments) {
  const ClosedJson closed = close_json(arguments);
  if (closed.is_malformed) return arguments;
  try {
    const std::shared_ptr<const Json> object = parse_json_object(closed.json, "");
    if (object->empty()) return "";
    const bool is_one_text = object->size() == 1 && object->front().is_string();
    return is_one_text ? object->front().get<std::string>() : arguments;
  } catch (const RequestError&) {
    return arguments;
  }
}

}  // namespace foveal
