#include "chat/render/lost_text.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/jinja/unicode.h"

namespace foveal {
namespace {

using jinja::ShownText;

/// The tags by which templates find reasoning in an assistant's text.
constexpr std::pair<std::string_view, std::string_view> kPastReasoningTags[] = {
    {"<think>", "</think>"}, {"<|channel>", "<channel|>"}};

/// Whether `holds(key, value)` is true of every member of an object.
template <class Holds>
bool all_members(const Json& object, const Holds& holds) {
  return std::ranges::all_of(object.get_ref<const Json::object_t&>(),
                             [&](const auto& entry) { return holds(entry.first, entry.second); });
}

/// Whether every string and key in `value` is shown.
bool shows_value(const ShownText& shown, const Json& value) {
  if (value.is_string()) return shown.holds(value.get_ref<const std::string&>());
  if (value.is_array()) {
    return std::ranges::all_of(value, [&](const Json& item) { return shows_value(shown, item); });
  }
  return !value.is_object() || all_members(value, [&](const std::string& key, const Json& member) {
    return shown.holds(key) && shows_value(shown, member);
  });
}

/// Whether a schema's property names, descriptions and listed values are shown. Other keywords are
/// not required, since templates with their own notation for schemas leave them out.
bool shows_schema(const ShownText& shown, const Json& schema) {
  if (schema.is_array()) {
    return std::ranges::all_of(schema, [&](const Json& item) { return shows_schema(shown, item); });
  }
  if (!schema.is_object()) return true;
  return all_members(schema, [&](const std::string& keyword, const Json& value) {
    if (keyword == "description" || keyword == "enum" || keyword == "const") {
      return shows_value(shown, value);
    }
    if (keyword != "properties" || !value.is_object()) return shows_schema(shown, value);
    return all_members(value, [&](const std::string& name, const Json& property) {
      return shown.holds(name) && shows_schema(shown, property);
    });
  });
}

}  // namespace

size_t end_of_reasoning(std::string_view text) {
  for (const auto& [opening, closing] : kPastReasoningTags) {
    const size_t end = jinja::find_text(text, closing);
    if (end == std::string_view::npos) continue;
    // The opening tag is missing if the prompt held it. After other text it is only quoted.
    const std::string_view reasoning = jinja::strip_left(text.substr(0, end));
    if (reasoning.starts_with(opening) ||
        jinja::find_text(reasoning, opening) == jinja::kNotFound) {
      return end + closing.size();
    }
  }
  return 0;
}

bool shows_content(const ShownText& shown, const Json& message) {
  const bool may_reason = message.at("role") == "assistant";
  const auto shows_text = [&](const Json& value) {
    const std::string_view text = value.get_ref<const std::string&>();
    return shown.holds(text) || (may_reason && shown.holds(text.substr(end_of_reasoning(text))));
  };
  const Json& content = message.at("content");
  if (content.is_string()) return shows_text(content);
  return std::ranges::all_of(content, [&](const Json& part) {
    return !part.contains("text") || shows_text(part["text"]);
  });
}

bool shows_calls(const ShownText& shown, const Json& message) {
  if (!message.contains("tool_calls")) return true;
  return std::ranges::all_of(message["tool_calls"], [&](const Json& call) {
    const Json& function = call.at("function");
    return shows_value(shown, function.at("name")) && shows_value(shown, function.at("arguments"));
  });
}

bool shows_tool(const ShownText& shown, const Json& tool) {
  const Json& function = tool.contains("function") ? tool["function"] : tool;
  if (!function.is_object()) return shows_value(shown, function);
  return all_members(function, [&](const std::string& key, const Json& value) {
    const bool is_text = key == "name" || key == "description" || key == "input_examples";
    return is_text ? shows_value(shown, value) : shows_schema(shown, value);
  });
}

bool shows_document(const ShownText& shown, const Json& document) {
  if (!document.is_object()) return shows_value(shown, document);
  return all_members(document, [&](const std::string& key, const Json& value) {
    return key == "id" || key.ends_with("_id") || shows_value(shown, value);
  });
}

}  // namespace foveal
