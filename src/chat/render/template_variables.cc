#include "chat/render/template_variables.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "chat/request/json_parser.h"

namespace foveal {
namespace {

constexpr size_t kMaxTemplateKwargs = 256;

/// Members of a message that do not reach the template as they were sent.
constexpr std::array<std::string_view, 7> kRewrittenMembers = {
    "role", "content", "refusal", "tool_calls", "function_call", "reasoning", "reasoning_content"};

/// Templates take a past call's arguments as an object, while clients send them as JSON text.
Json parsed_arguments(const Field& arguments, size_t& json_values) {
  if (arguments.is_object()) return *arguments.json();
  const std::string_view text = arguments ? arguments.text() : "";
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos || text == "null") {
    return Json::object();
  }
  return *parse_json_object(std::string(text), arguments.path(), json_values);
}

Json parsed_function(const Field& function, size_t& json_values) {
  if (!function.is_object()) throw function.mismatch("an object");
  function["name"].text();
  Json parsed = *function.json();
  parsed["arguments"] = parsed_arguments(function["arguments"], json_values);
  return parsed;
}

/// `function_call` is the retired form of one call.
Json parsed_calls(const Field& message, size_t& json_values) {
  Json result = Json::array();
  const Field calls = message["tool_calls"];
  for (size_t i = 0; calls && i < calls.size(); ++i) {
    Json function = parsed_function(calls.item(i)["function"], json_values);
    result.emplace_back(*calls.item(i).json())["function"] = std::move(function);
  }
  // Some clients fill it with empty strings, or repeat their first call in it.
  const Field retired = message["function_call"];
  if (!retired.is_object() || !retired["name"] || retired["name"].text().empty()) return result;
  Json function = parsed_function(retired, json_values);
  if (result.empty() || result[0]["function"] != function) {
    result.push_back({{"type", "function"}, {"function", std::move(function)}});
  }
  return result;
}

/// Null members are left out, since templates ask whether a key is present.
void add_other_members(const Field& source, Json::object_t& message, size_t& json_values) {
  const auto members = source.members();
  message.reserve(members.size() + 3);
  for (const auto& [key, value] : members) {
    if (value && std::ranges::count(kRewrittenMembers, key) == 0) {
      message.emplace_back(key, *value.json());
    }
  }
  if (Json calls = parsed_calls(source, json_values); !calls.empty()) {
    message.emplace_back("tool_calls", std::move(calls));
  }
  if (const Field reasoning = source[source["reasoning"] ? "reasoning" : "reasoning_content"]) {
    message.emplace_back("reasoning", reasoning.text());
    message.emplace_back("reasoning_content", reasoning.text());
  }
}

}  // namespace

void add_template_kwargs(const Field& kwargs, Json& variables) {
  if (!kwargs.object()) return;
  if (kwargs.json()->size() > kMaxTemplateKwargs) {
    throw bad_value(kwargs.path(), "has {} keys, but at most {} are allowed", kwargs.json()->size(),
                    kMaxTemplateKwargs);
  }
  for (const auto& [key, value] : kwargs.members()) {
    if (value && key == "messages") throw bad_value(value.path(), "cannot replace the messages");
    Json& variable = variables[std::string(key)];
    if (value) variable = *value.json();
  }
}

Json template_settings(const Conversation& conversation, const Json& default_kwargs) {
  Json variables = {{"tools", nullptr}, {"documents", nullptr}};
  add_template_kwargs(Field(default_kwargs, "chat_template_kwargs"), variables);
  if (conversation.reasoning_effort) {
    variables["enable_thinking"] = *conversation.reasoning_effort != "none";
  }
  if (conversation.chat_template_kwargs) {
    add_template_kwargs(Field(*conversation.chat_template_kwargs, "chat_template_kwargs"),
                        variables);
  }
  if (conversation.reasoning_effort) variables["reasoning_effort"] = *conversation.reasoning_effort;

  const Field kwargs(variables, "chat_template_kwargs");
  const bool continues = conversation.continue_final_message.value_or(
      kwargs["continue_final_message"].boolean_or(false));
  const bool prompts = conversation.add_generation_prompt.value_or(
      kwargs["add_generation_prompt"].boolean_or(!continues));
  if (continues && prompts) {
    throw bad_value("continue_final_message",
                    "cannot be true together with add_generation_prompt; set one to false");
  }
  variables["continue_final_message"] = continues;
  variables["add_generation_prompt"] = prompts;
  if (conversation.tools) variables["tools"] = *conversation.tools;
  if (conversation.documents) variables["documents"] = *conversation.documents;
  return variables;
}

Json template_message(const Message& message, const std::string& path, size_t& json_values) {
  Json::object_t entry;
  entry.emplace_back("role", message.role);
  entry.emplace_back("content", nullptr);
  if (message.source) add_other_members(Field(*message.source, path), entry, json_values);
  return entry;
}

}  // namespace foveal
