#include "chat/output/parsers/parameter_schema.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "base/utf8.h"

namespace foveal {
namespace {

constexpr int kMaxSchemaDepth = 64;
constexpr int64_t kMaxSchemaSteps = 250'000;

ValueKinds kinds_named(const Json& name) {
  using namespace value_kind;
  constexpr std::pair<const char*, ValueKinds> kNames[] = {
      {"string", kString}, {"integer", kInteger}, {"number", kNumber}, {"boolean", kBoolean},
      {"null", kNull},     {"array", kList},      {"object", kObject}};
  for (const auto& [known, kinds] : kNames) {
    if (name.is_string() && name.get_ref<const std::string&>() == known) return kinds;
  }
  return kAny;
}

ValueKinds kind_of_value(const Json& value) {
  using namespace value_kind;
  if (value.is_string()) return kListedString;
  if (value.is_number()) {
    return std::floor(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  }
  if (value.is_structured()) return value.is_array() ? kList : kObject;
  return value.is_null() ? kNull : kBoolean;
}

/// Evaluates one question over a schema, following `$ref`, `allOf`, `anyOf` and `oneOf`. Answers
/// are sets of kinds, combined by intersection or union; for a yes-or-no question, empty means no.
class SchemaWalk {
 public:
  using Answer = std::optional<ValueKinds>;  // Nothing: the schema does not say.
  /// Answers for one schema's own keywords.
  using Question = std::function<Answer(const Json&)>;

  explicit SchemaWalk(const Json& root) : root_(&root) {}

  Answer ask_of_parameter(std::string_view key, const Question& question) {
    return ask(*root_, [&](const Json& schema) { return ask_of_member(schema, key, question); });
  }

  ValueKinds own_kinds(const Json& schema) {
    ValueKinds kinds = named_kinds(schema);
    // A listed integer may be spelled as a fraction, such as 1.0.
    const auto listed = [](const Json& value) {
      return value.is_number() ? value_kind::kNumber : kind_of_value(value);
    };
    if (const Json* value = find(schema, "const")) kinds &= listed(*value);
    if (const Json* values = find_list(schema, "enum")) {
      ValueKinds any = 0;
      for (const Json& value : *values) any |= listed(value);
      kinds &= any;
    }
    return kinds;
  }

  Question whether_it_allows(const Json& value) {
    return [this, &value](const Json& schema) -> Answer {
      return own_keywords_allow(schema, value) ? value_kind::kAny : 0;
    };
  }

 private:
  Answer ask(const Json& schema, const Question& question) {
    if (schema == true) return question(Json::object());
    if (!schema.is_object() || depth_ == kMaxSchemaDepth || steps_ > kMaxSchemaSteps) return {};
    ++depth_;
    Answer answer = question(schema);
    const auto narrow = [&](Answer part) {
      if (part) answer = answer.value_or(value_kind::kAny) & *part;
    };
    if (const Json* target = target_of(find(schema, "$ref"))) narrow(ask(*target, question));
    if (const Json* parts = find_list(schema, "allOf")) {
      for (const Json& part : *parts) narrow(ask(part, question));
    }
    for (const char* keyword : {"anyOf", "oneOf"}) {
      const Json* options = find_list(schema, keyword);
      Answer any;
      for (size_t i = 0; options && i < options->size(); ++i) {
        if (const Answer one = ask((*options)[i], question)) any = any.value_or(0) | *one;
      }
      narrow(any);
    }
    --depth_;
    return answer;
  }

  /// Regexes are not evaluated, so a key outside `properties` may fit any of `patternProperties`.
  Answer ask_of_member(const Json& schema, std::string_view key, const Question& question) {
    const Json* properties = find(schema, "properties");
    if (const Json* own = properties ? find(*properties, key) : nullptr) {
      return ask(*own, question);
    }
    Answer any;
    const auto widen = [&](const Json& option) {
      if (const Answer one = ask(option, question)) any = any.value_or(0) | *one;
    };
    if (const Json* patterns = find(schema, "patternProperties")) {
      steps_ += std::ssize(*patterns);
      for (const Json& option : *patterns) widen(option);
    }
    for (const char* keyword : {"additionalProperties", "unevaluatedProperties"}) {
      if (const Json* rest = find(schema, keyword)) widen(*rest);
    }
    return any;
  }

  bool own_keywords_allow(const Json& schema, const Json& value) {
    if ((named_kinds(schema) & kind_of_value(value)) == 0) return false;
    if (const Json* only = find(schema, "const"); only && *only != value) return false;
    if (const Json* values = find_list(schema, "enum");
        values && std::find(values->begin(), values->end(), value) == values->end()) {
      return false;
    }
    if (value.is_string()) {
      const auto& text = value.get_ref<const std::string&>();
      steps_ += std::ssize(text) / 16;
      return is_within(schema, "minLength", "maxLength",
                       static_cast<double>(utf8::count_characters(text)));
    }
    if (value.is_number()) return allows_number(schema, value.get<double>());
    if (value.is_array()) return allows_list(schema, value);
    return !value.is_object() || allows_object(schema, value);
  }

  bool allows_number(const Json& schema, double value) {
    const std::optional<double> step = number(schema, "multipleOf");
    return is_within(schema, "minimum", "maximum", value) &&
           value > number(schema, "exclusiveMinimum").value_or(-INFINITY) &&
           value < number(schema, "exclusiveMaximum").value_or(INFINITY) &&
           (!step || std::abs(std::remainder(value, *step)) <= *step * 1e-9);
  }

  bool allows_list(const Json& schema, const Json& list) {
    const Json* first = find_list(schema, "prefixItems");
    const Json* rest = find(schema, "items");
    for (size_t i = 0; i < list.size() && ++steps_ <= kMaxSchemaSteps; ++i) {
      const Json* own = first && i < first->size() ? &(*first)[i] : rest;
      if (own && (*own == false || ask(*own, whether_it_allows(list[i])) == 0u)) return false;
    }
    return is_within(schema, "minItems", "maxItems", static_cast<double>(list.size()));
  }

  bool allows_object(const Json& schema, const Json& object) {
    if (const Json* required = find_list(schema, "required")) {
      for (const Json& name : *required) {
        if (steps_ > kMaxSchemaSteps) return true;
        if (name.is_string() && !find(object, name.get_ref<const std::string&>())) return false;
      }
    }
    const Json* rest = find(schema, "additionalProperties");
    const bool is_closed = rest && *rest == false;
    for (const auto& [key, value] : object.items()) {
      const Answer answer = ask_of_member(schema, key, whether_it_allows(value));
      if (steps_ > kMaxSchemaSteps) return true;
      if (answer ? *answer == 0 : is_closed) return false;
    }
    return is_within(schema, "minProperties", "maxProperties", static_cast<double>(object.size()));
  }

  ValueKinds named_kinds(const Json& schema) {
    const Json* names = find(schema, "type");
    if (!names) {  // Limits on a string stand for its type, as they do in a grammar.
      const bool limits_string =
          is_set(schema, "minLength") || is_set(schema, "maxLength") || is_set(schema, "pattern");
      return limits_string ? value_kind::kString : value_kind::kAny;
    }
    if (!names->is_array()) return kinds_named(*names);
    steps_ += std::ssize(*names);
    ValueKinds kinds = 0;
    for (const Json& name : *names) kinds |= kinds_named(name);
    return kinds;
  }

  const Json* target_of(const Json* reference) {
    if (!reference || !reference->is_string()) return nullptr;
    std::string_view path = reference->get_ref<const std::string&>();
    if (!path.starts_with('#')) return nullptr;
    steps_ += std::ssize(path) + std::ssize(*root_);
    try {
      const Json::json_pointer pointer(std::string(path.substr(1)));
      if (!root_->contains(pointer)) return nullptr;
      steps_ += std::ssize(root_->at(pointer.parent_pointer()));
      return &root_->at(pointer);
    } catch (const Json::exception&) {
      steps_ += kMaxSchemaSteps / 100;  // Throwing is slow.
      return nullptr;
    }
  }

  /// Returns the member, or null. The search is linear, so each member counts as a step.
  const Json* find(const Json& object, std::string_view key) {
    if (!object.is_object()) return nullptr;
    steps_ += 1 + std::ssize(object);
    for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
      if (name == key) return &value;
    }
    return nullptr;
  }

  const Json* find_list(const Json& schema, std::string_view keyword) {
    const Json* list = find(schema, keyword);
    if (!list || !list->is_array()) return nullptr;
    steps_ += std::ssize(*list);
    return list;
  }

  /// Some clients write null for every keyword that is not set.
  bool is_set(const Json& schema, std::string_view keyword) {
    const Json* value = find(schema, keyword);
    return value && !value->is_null();
  }

  std::optional<double> number(const Json& schema, std::string_view keyword) {
    const Json* value = find(schema, keyword);
    if (!value || !value->is_number()) return std::nullopt;
    return value->get<double>();
  }

  bool is_within(const Json& schema, std::string_view least, std::string_view most, double value) {
    return value >= number(schema, least).value_or(value) &&
           value <= number(schema, most).value_or(value);
  }

  const Json* root_;
  int depth_ = 0;
  int64_t steps_ = 0;
};

}  // namespace

std::optional<ValueKinds> kinds_of_parameter(const Json& parameters, std::string_view key) {
  SchemaWalk walk(parameters);
  return walk.ask_of_parameter(key, [&](const Json& schema) { return walk.own_kinds(schema); });
}

bool parameter_allows(const Json& parameters, std::string_view key, const Json& value) {
  SchemaWalk walk(parameters);
  return walk.ask_of_parameter(key, walk.whether_it_allows(value)) != 0u;
}

}  // namespace foveal
