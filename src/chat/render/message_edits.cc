#include "chat/render/message_edits.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "chat/render/lost_text.h"

namespace foveal {

std::string_view text_member(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_string()) return {};
  return found->get_ref<const std::string&>();
}

bool is_tool_result(const Json& message) {
  const std::string_view role = text_member(message, "role");
  return role == "tool" || role == "function";
}

bool is_instruction(const Json& message) {
  const std::string_view role = text_member(message, "role");
  return role == "system" || role == "developer";
}

Json text_part(std::string text) { return {{"type", "text"}, {"text", std::move(text)}}; }

std::string& edge_text(Json& message, bool first) {
  Json& content = message["content"];
  if (content.is_string()) return content.get_ref<std::string&>();
  if (content.empty() || !(first ? content.front() : content.back()).contains("text")) {
    content.insert(first ? content.begin() : content.end(), text_part(""));
  }
  return (first ? content.front() : content.back())["text"].get_ref<std::string&>();
}

void append_to(std::string& text, std::string_view separator, std::string_view more) {
  text.append(text.empty() ? "" : separator).append(more);
}

std::string written_call(CallFormat format, const Json& name, const Json& arguments) {
  if (format == CallFormat::kLlamaJson) {
    return fmt::format(R"({{"name": {}, "parameters": {}}})", name.dump(), arguments.dump());
  }
  if (format == CallFormat::kPythonic) {
    std::string list;
    for (const auto& [key, value] : arguments.get_ref<const Json::object_t&>()) {
      list += fmt::format("{}{}={}", list.empty() ? "" : ", ", key, value.dump());
    }
    return fmt::format("[{}({})]", name.get<std::string>(), list);
  }
  if (format == CallFormat::kGlmXml) {
    std::string text = fmt::format("<tool_call>{}\n", name.get<std::string>());
    for (const auto& [key, value] : arguments.get_ref<const Json::object_t&>()) {
      text += fmt::format("<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>\n", key,
                          value.is_string() ? value.get<std::string>() : value.dump());
    }
    return text + "</tool_call>";
  }
  if (format != CallFormat::kQwenXml) {
    return fmt::format("<tool_call>\n{{\"name\": {}, \"arguments\": {}}}\n</tool_call>",
                       name.dump(), arguments.dump());
  }
  std::string text = fmt::format("<tool_call>\n<function={}>\n", name.get<std::string>());
  for (const auto& [key, value] : arguments.get_ref<const Json::object_t&>()) {
    text += fmt::format("<parameter={}>\n{}\n</parameter>\n", key,
                        value.is_string() ? value.get<std::string>() : value.dump());
  }
  return text + "</function>\n</tool_call>";
}

void write_calls_as_text(Json& message, CallFormat format) {
  for (const Json& call : message["tool_calls"]) {
    const Json& function = call.at("function");
    append_to(edge_text(message, false), "\n",
              written_call(format, function.at("name"), function.at("arguments")));
  }
  message.erase("tool_calls");
}

void write_name_as_text(Json& message) {
  std::string& text = edge_text(message, true);
  text.insert(message["role"] == "assistant" ? end_of_reasoning(text) : 0,
              fmt::format("{}: ", text_member(message, "name")));
  message.erase("name");
}

void make_users_message_of_result(Json& message) {
  message["role"] = "user";
  edge_text(message, true).insert(0, "<tool_response>\n");
  edge_text(message, false).append("\n</tool_response>");
}

}  // namespace foveal
