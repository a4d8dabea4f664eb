#include "chat/output/value_type.h"

#include <algorithm>

#include "chat/output/json_text.h"
#include "chat/output/marker_scanner.h"

namespace foveal {
namespace {

constexpr int kMaxSchemaDepth = 8;
constexpr size_t kMaxReferences = 256;

std::string_view without_white_space(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

/// Templates print past arguments as Python does, so models write them that way too.
std::string_view respelled(std::string_view word) {
  if (word == "True") return "true";
  if (word == "False") return "false";
  return word == "None" ? "null" : word;
}

void add_named_type(const Field& name, bool has_set_form, ValueType& type) {
  if (!name.is_text()) return;
  const std::string_view text = name.text();
  (has_set_form ? type.word : type.text) |= text == "string";
  type.number |= text == "number" || text == "integer";
  type.boolean |= text == "boolean";
  type.null |= text == "null";
  type.list |= text == "array";
  type.object |= text == "object";
}

void add_type_of_value(const Field& value, ValueType& type) {
  type.word |= value.is_text();
  type.number |= value.is_number();
  type.boolean |= value.is_boolean();
  type.null |= !value;
  type.list |= value.is_list();
  type.object |= value.is_object();
}

size_t length_of(const Field& list) { return list.is_list() ? list.size() : 0; }

}  // namespace

bool ValueType::is_surely_text(std::string_view start) const {
  constexpr size_t kLongestNull = 4;
  return text && !(number || boolean || list || object) && (!null || start.size() > kLongestNull);
}

std::string ValueType::to_json(std::string_view value) const {
  if (is_surely_text(value)) return json_quoted(value);
  const std::string_view bare = without_white_space(value);
  const std::string_view json = respelled(bare);
  if (boolean && !number && !text && !word && (json == "0" || json == "1")) {
    return json == "1" ? "true" : "false";
  }
  if (is_json(json)) {
    const char first = json.front();
    const bool fits = (number && (first == '-' || (first >= '0' && first <= '9'))) ||
                      (boolean && (first == 't' || first == 'f')) || (null && first == 'n') ||
                      (list && first == '[') || (object && first == '{');
    if (fits || !(text || word)) return std::string(json);
  }
  return json_quoted(word && !text ? bare : value);
}

Field SchemaReader::properties() const {
  if (!root_.is_object()) return root_;
  const Field target = target_of(root_["$ref"]);
  return (target.is_object() ? target : root_)["properties"];
}

ValueType SchemaReader::type_of(const Field& schema) {
  ValueType type;
  add_types(schema, 0, type);
  return type;
}

/// Anything but an object if `reference` leads to none.
Field SchemaReader::target_of(const Field& reference) const {
  if (!reference.is_text() || !reference.text().starts_with("#/")) return reference;
  Field place = root_;
  std::string_view path = reference.text().substr(1);
  while (!path.empty() && place.is_object()) {
    const size_t end = std::min(path.find('/', 1), path.size());
    place = place[path.substr(1, end - 1)];
    path.remove_prefix(end);
  }
  return place;
}

void SchemaReader::add_types(const Field& schema, int depth, ValueType& type) {
  if (!schema.is_object() || depth > kMaxSchemaDepth) return;
  const Field values = schema["enum"];
  const Field value = schema["const"];
  for (size_t i = 0; i < length_of(values); ++i) add_type_of_value(values.item(i), type);
  if (value) add_type_of_value(value, type);

  const bool has_set_form = values || value || schema["format"] || schema["pattern"];
  const Field names = schema["type"];
  add_named_type(names, has_set_form, type);
  for (size_t i = 0; i < length_of(names); ++i) add_named_type(names.item(i), has_set_form, type);

  for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
    const Field branches = schema[keyword];
    for (size_t i = 0; i < length_of(branches); ++i) add_types(branches.item(i), depth + 1, type);
  }
  if (const Field reference = schema["$ref"]; reference.is_text()) {
    const ValueType referred = type_referred_to(reference, depth);
    for (const auto kind :
         {&ValueType::text, &ValueType::word, &ValueType::number, &ValueType::boolean,
          &ValueType::null, &ValueType::list, &ValueType::object}) {
      type.*kind |= referred.*kind;
    }
  }
}

ValueType SchemaReader::type_referred_to(const Field& reference, int depth) {
  if (referred_.size() == kMaxReferences && !referred_.contains(reference.text())) return {};
  const auto [entry, is_new] = referred_.try_emplace(reference.text());
  if (is_new) add_types(target_of(reference), depth + 1, entry->second);
  return entry->second;
}

}  // namespace foveal
