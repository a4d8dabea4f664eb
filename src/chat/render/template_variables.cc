#include "chat/render/template_variables.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "chat/render/past_arguments.h"

namespace foveal {
namespace {

constexpr size_t kMaxTemplateKwargs = 256;

/// Arguments of transformers' `apply_chat_template` that would change a prompt's tokens.
constexpr std::string_view kTokenizerArguments[] = {"padding", "max_length", "tokenizer_kwargs"};

/// Members of a message that do not reach the template as they were sent.
constexpr std::array<std::string_view, 7> kRewrittenMembers = {
    "role", "content", "refusal", "tool_calls", "function_call", "reasoning", "reasoning_content"};

/// Members of a part that hold its content, or that belong to its protocol.
constexpr std::string_view kReadPartMembers[] = {
    "type",      "text",     "refusal",     "thinking", "image",         "image_url", "video",
    "video_url", "url",      "source",      "uuid",     "detail",        "file",      "file_id",
    "file_data", "file_url", "annotations", "logprobs", "cache_control", "citations"};

bool is_for_template(const std::string& key, const Json& value) {
  return !value.is_null() && std::ranges::count(kReadPartMembers, key) == 0;
}

Json template_calls(const Message& message, size_t& json_values) {
  Json calls = Json::array();
  for (const PastCall& call : message.calls) {
    Json function = call.function_source ? *call.function_source : Json::object();
    function["name"] = call.name;
    function["arguments"] = past_arguments(call.arguments, json_values);
    if (call.may_repeat_first && !calls.empty() && calls[0]["function"] == function) continue;
    Json& entry = calls.emplace_back(call.source ? *call.source : Json::object());
    if (call.id) entry["id"] = *call.id;
    if (!call.source) entry["type"] = "function";
    entry["function"] = std::move(function);
  }
  return calls;
}

Json template_tool(const Tool& tool) {
  if (tool.source) return *tool.source;
  Json function = {{"name", tool.name}};
  if (tool.description) function["description"] = *tool.description;
  if (tool.parameters) function["parameters"] = *tool.parameters.json();
  if (tool.strict) function["strict"] = *tool.strict;
  if (tool.input_examples) function["input_examples"] = *tool.input_examples;
  if (tool.output_schema) function["output_schema"] = *tool.output_schema;
  return {{"type", "function"}, {"function", std::move(function)}};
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
    if (value && std::ranges::count(kTokenizerArguments, key) > 0) {
      throw bad_value(kwargs.path(),
                      "{} is a setting of transformers' tokenizer, not a variable of the template; "
                      "leave it out",
                      quote(key));
    }
    Json& variable = variables[std::string(key)];
    if (value) variable = *value.json();
  }
}

Json template_settings(const Conversation& conversation, const Json& default_kwargs) {
  Json variables = {{"tools", nullptr}, {"documents", nullptr}};
  add_template_kwargs(Field(default_kwargs, "chat_template_kwargs"), variables);
  if (conversation.enable_thinking) variables["enable_thinking"] = *conversation.enable_thinking;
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
    throw bad_value(conversation.continue_field,
                    "cannot be true together with add_generation_prompt; set one to false");
  }
  variables["continue_final_message"] = continues;
  variables["add_generation_prompt"] = prompts;
  if (!conversation.tools.empty()) {
    Json& tools = variables["tools"] = Json::array();
    for (const Tool& tool : conversation.tools) tools.push_back(template_tool(tool));
  }
  if (conversation.documents) variables["documents"] = *conversation.documents;
  return variables;
}

bool has_template_members(const Part& part) {
  return part.source &&
         std::ranges::any_of(part.source->get_ref<const Json::object_t&>(), [](const auto& member) {
           return is_for_template(member.first, member.second);
         });
}

Json template_parts(const Message& message) {
  Json parts = Json::array();
  const Json* previous = nullptr;  // Parts that were made from one get its members once.
  for (const Part& part : message.parts) {
    const bool is_text = part.kind == Part::Kind::kText;
    const Json* source =
        std::exchange(previous, part.source) == part.source ? nullptr : part.source;
    Json::object_t entry;
    entry.reserve(2 + (source ? source->size() : 0));
    entry.emplace_back("type", nullptr);
    if (is_text) entry.emplace_back("text", part.content);
    if (source) {
      for (const auto& [key, value] : source->get_ref<const Json::object_t&>()) {
        if (is_for_template(key, value)) entry.emplace_back(key, value);
      }
    }
    parts.emplace_back(std::move(entry));
  }
  return parts;
}

Json template_message(const Message& message, size_t& json_values) {
  constexpr size_t kTypedMembers = 7;
  Json::object_t entry;
  // A growing object would copy its members.
  entry.reserve(kTypedMembers + (message.source ? message.source->size() : 0));
  entry.emplace_back("role", message.role);
  entry.emplace_back("content", nullptr);
  if (message.source) {
    for (const auto& [key, value] : message.source->get_ref<const Json::object_t&>()) {
      // Null members are left out, since templates ask whether a key is present.
      if (value.is_null() || std::ranges::count(kRewrittenMembers, key) > 0) continue;
      entry.emplace_back(key, value);
    }
  }
  if (message.name) entry["name"] = *message.name;
  if (message.call_id) entry["tool_call_id"] = *message.call_id;
  if (!message.calls.empty()) entry["tool_calls"] = template_calls(message, json_values);
  if (message.reasoning) {
    entry["reasoning"] = *message.reasoning;
    entry["reasoning_content"] = *message.reasoning;
  }
  return entry;
}

}  // namespace foveal
