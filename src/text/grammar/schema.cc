#include "text/grammar/schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/limits.h"
#include "text/grammar/budget.h"
#include "text/grammar/regular/formats.h"
#include "text/grammar/regular/regex.h"

namespace foveal {
namespace {

using Names = std::vector<std::string_view>;

constexpr int kMostSubschemas = 30000;  // In the rewriting, references may be spelled out.

const Names kUnenforced = {"not",          "if",          "contains",      "dependentRequired",
                           "dependencies", "$dynamicRef", "$recursiveRef", "dependentSchemas"};
const Names kGeneral = {"$ref", "allOf", "anyOf", "oneOf", "const", "enum", "type"};
const Names kNumeric = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"};
const Names kTextual = {"pattern", "format", "minLength", "maxLength"};
const Names kTypes = {"null", "boolean", "integer", "number", "string", "array", "object"};
const std::array<std::pair<std::string_view, Names>, 5> kKeywordsByType = {{
    {"object",
     {"properties", "required", "additionalProperties", "unevaluatedProperties",
      "patternProperties", "propertyNames", "minProperties", "maxProperties"}},
    {"array", {"items", "prefixItems", "unevaluatedItems", "minItems", "maxItems"}},
    {"string", kTextual},
    {"number", kNumeric},
    {"integer", kNumeric},
}};

bool is_among(std::string_view name, const Names& names) {
  return std::ranges::find(names, name) != names.end();
}

bool lists(const Json& list, const Json& value) {
  return list.is_array() && std::find(list.begin(), list.end(), value) != list.end();
}

[[noreturn]] void refuse(const std::string& path, std::string_view what) {
  throw bad_value("", "the schema at {} has {}, which cannot be enforced; leave it out",
                  quote(path), what);
}

void require_shape(bool holds, const std::string& path, std::string_view key,
                   std::string_view shape) {
  if (!holds) throw bad_value("", "in the schema at {}, {} must be {}", quote(path), key, shape);
}

/// References can copy a part of a schema any number of times, so each copy is paid for.
void charge_for(const Json& value) {
  const size_t text = value.is_string() ? value.get_ref<const std::string&>().size() : 0;
  GrammarBudget::checkpoint(sizeof(Json) + text);
  if (!value.is_structured()) return;
  for (const Json& part : value) charge_for(part);
}

/// The keywords of `schema` that limit a value. It drops titles, descriptions and unknown keywords,
/// and nulls, which some clients write for every keyword that is not set. `uniqueItems` goes too:
/// no grammar can enforce it, and pydantic writes it for every set.
Json assertions_of(const Json& schema, const std::string& path) {
  if (schema == true) return Json::object();
  if (schema == false) throw bad_value("", "the schema at {} allows no value", quote(path));
  require_shape(schema.is_object(), path, "the schema", "an object or true");
  Json kept = Json::object();
  for (const auto& [key, value] : schema.items()) {
    GrammarBudget::checkpoint(0);
    if (value.is_null() && key != "const") continue;
    if (is_among(key, kUnenforced)) refuse(path, key);
    bool asserts = is_among(key, kGeneral);
    for (const auto& [type, keywords] : kKeywordsByType) asserts |= is_among(key, keywords);
    if (!asserts) continue;
    charge_for(value);
    kept[key] = value;
  }
  if (keyword_of(kept, "items").is_array()) {  // Draft 7's tuple, which zod writes.
    Json items = std::move(kept["items"]);
    kept.erase("items");
    kept["prefixItems"] = std::move(items);
    if (const Json& rest = keyword_of(schema, "additionalItems"); !rest.is_null()) {
      charge_for(rest);
      kept["items"] = rest;
    }
  }
  return kept;
}

/// zod writes `{"not": {}}` for a value that must be missing.
bool allows_nothing(const Json& schema) {
  return schema == false || keyword_of(schema, "not") == Json::object();
}

bool has_type(const Json& value, const Json& type) {
  if (type.is_array()) {
    return std::any_of(type.begin(), type.end(), [&](auto& one) { return has_type(value, one); });
  }
  if (type == "integer") {
    return value.is_number() && std::floor(value.get<double>()) == value.get<double>();
  }
  return type.is_null() || type == value.type_name();
}

/// Makes `schema` say what `other` says too.
void merge(Json& schema, const Json& other, const std::string& path) {
  // What is "additional" depends on the keywords beside it, so those must not change.
  for (const auto& [closed, open] :
       {std::pair(&std::as_const(schema), &other), {&other, &schema}}) {
    const auto widens = [&, closed = closed, open = open](const char* rest, const char* named) {
      return closed->contains(rest) && keyword_of(*closed, rest) != true && open->contains(named) &&
             keyword_of(*open, named) != keyword_of(*closed, named);
    };
    if (widens("additionalProperties", "properties") || widens("items", "prefixItems") ||
        widens("additionalProperties", "patternProperties") ||
        widens("unevaluatedProperties", "properties")) {
      refuse(path, "parts that disagree on which members are additional");
    }
  }
  for (const auto& [key, value] : other.items()) {
    if (!schema.contains(key)) schema[key] = value;
    Json& own = schema[key];
    if (own == value) continue;
    if (key == "required" && own.is_array() && value.is_array()) {
      own.insert(own.end(), value.begin(), value.end());
    } else if (key == "properties" && own.is_object() && value.is_object()) {
      for (const auto& [name, property] : value.items()) {
        own[name] =
            own.contains(name) ? Json{{"allOf", Json::array({own[name], property})}} : property;
      }
    } else if (key == "pattern") {  // A list of patterns must all match.
      if (!own.is_array()) own = Json::array({own});
      for (const Json& pattern : value) own.push_back(pattern);
    } else if (key == "type" && (lists(own, value) || lists(value, own))) {
      if (own.is_array()) own = value;
    } else if (key != "multipleOf" && key != "const" && own.is_number() && value.is_number()) {
      const bool is_lower_bound = key.starts_with("min") || key == "exclusiveMinimum";
      if (is_lower_bound == (own < value)) own = value;
    } else {
      refuse(path, fmt::format("parts that each set {}", key));
    }
  }
}

class SchemaRewriter {
 public:
  explicit SchemaRewriter(const Json& root) : root_(root) {}

  Json run() {
    Json result = rewrite(root_, "#", 0);
    // Rewriting a target may add others.
    for (size_t i = 0; i < targets_.size(); ++i) {
      const std::string target = targets_[i];
      result["$defs"][std::to_string(i)] = rewrite(resolve(target, target), target, 0);
    }
    settle_unions(result, result);
    return result;
  }

 private:
  const Json& resolve(const Json& reference, const std::string& path) const {
    require_shape(reference.is_string(), path, "$ref", "a string");
    const auto& target = reference.get_ref<const std::string&>();
    try {
      if (target.starts_with('#')) return root_.at(Json::json_pointer(target.substr(1)));
    } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch)
    }
    throw bad_value("",
                    "the schema at {} refers to {}, which is not in it; $ref must be a path such "
                    "as #/$defs/name",
                    quote(path), quote(target));
  }

  void count(const std::string& path, int depth) {
    const size_t most = grammar_limit(kMostSubschemas);
    const size_t deepest = request_limits().json_depth;
    if (std::cmp_greater(++subschemas_, most) || std::cmp_greater(depth, deepest)) {
      throw bad_value(
          "",
          "the schema unfolds to over {} parts or {} levels at {}; simplify it, or raise "
          "FOVEAL_MAX_GRAMMAR_SIZE or FOVEAL_MAX_JSON_DEPTH",
          most, deepest, quote(path));
    }
  }

  /// The same assertions in one object, without $ref or allOf.
  Json flatten(const Json& original, const std::string& path, int depth) {
    count(path, depth);
    Json schema = assertions_of(original, path);
    const Json reference = keyword_of(schema, "$ref");
    const Json parts = keyword_of(schema, "allOf");
    if (schema.erase("allOf")) require_shape(parts.is_array(), path, "allOf", "an array");
    if (schema.erase("$ref"))
      merge(schema, flatten(resolve(reference, path), path, depth + 1), path);
    for (const Json& part : parts) merge(schema, flatten(part, path, depth + 1), path);
    return schema;
  }

  Json rewrite(const Json& original, const std::string& path, int depth) {
    count(path, depth);
    Json schema = assertions_of(original, path);
    if (schema.size() == 1 && schema.contains("$ref")) return refer_to(schema["$ref"], path);
    if (const Json& parts = keyword_of(schema, "allOf");
        schema.size() == 1 && parts.is_array() && parts.size() == 1) {
      return rewrite(parts[0], path, depth + 1);
    }
    schema = flatten(schema, path, depth);
    for (const char* key : {"anyOf", "oneOf"}) {
      if (schema.contains(key)) return rewrite_union(std::move(schema), key, path, depth);
    }
    if (schema.contains("const") || schema.contains("enum")) return rewrite_values(schema, path);

    Json types = keyword_of(schema, "type");
    for (const auto& [type, keywords] : kKeywordsByType) {
      const auto is_set = [&](std::string_view keyword) { return schema.contains(keyword); };
      if (types.is_null() && std::ranges::any_of(keywords, is_set)) types = type;
    }
    if (types.is_null()) return schema;
    if (!types.is_array()) {
      Json typed = rewrite_typed(schema, types, path, depth);
      if (!schema.contains("type")) typed[kUntyped] = true;
      return typed;
    }
    require_shape(!types.empty(), path, "type", "at least one type");
    Json options = Json::array();
    for (const Json& type : types) options.push_back(rewrite_typed(schema, type, path, depth));
    return {{"anyOf", std::move(options)}};
  }

  Json refer_to(const Json& reference, const std::string& path) {
    resolve(reference, path);
    const auto [place, added] = numbers_.emplace(reference.get<std::string>(), targets_.size());
    if (added) targets_.push_back(place->first);
    return {{"$ref", fmt::format("#/$defs/{}", place->second)}};
  }

  /// What stands beside the options goes into each of them.
  Json rewrite_union(Json schema, const char* key, const std::string& path, int depth) {
    const Json options = schema[key];
    schema.erase(key);
    require_shape(options.is_array() && !options.empty(), path, key, "an array of schemas");
    Json result = {{key, Json::array()}, {"$comment", path}};
    for (const Json& option : options) {
      if (allows_nothing(option)) continue;
      const Json whole = schema.empty() ? option : Json{{"allOf", Json::array({schema, option})}};
      const std::string place = fmt::format("{}/{}/{}", path, key, result[key].size());
      Json rewritten = rewrite(whole, place, depth + 1);
      result[key].push_back(std::move(rewritten));
    }
    return result;
  }

  Json rewrite_values(const Json& schema, const std::string& path) {
    Json result = {{kSerial, subschemas_}};
    for (const auto& [key, value] : schema.items()) {
      if (is_among(key, kGeneral)) continue;
      if (!is_among(key, kTextual) && !is_among(key, kNumeric)) {
        refuse(path, key + " beside enum or const");
      }
      result[key] = value;
    }
    require_string_shapes(result, path);
    const Json listed = schema.contains("enum") ? schema["enum"] : Json::array({schema["const"]});
    require_shape(listed.is_array(), path, "enum", "an array");
    Json values = Json::array();
    for (const Json& value : listed) {
      const bool fits = !schema.contains("const") || schema["const"] == value;
      if (fits && has_type(value, keyword_of(schema, "type"))) values.push_back(value);
    }
    if (values.empty()) throw bad_value("", "the schema at {} allows no value", quote(path));
    result["enum"] = std::move(values);
    return result;
  }

  Json rewrite_typed(const Json& schema, const Json& type, const std::string& path, int depth) {
    require_shape(type.is_string() && is_among(type.get<std::string>(), kTypes), path, "type",
                  "among null, boolean, integer, number, string, array and object");
    Json result = {{"type", type}};
    for (const auto& [name, keywords] : kKeywordsByType) {
      for (const std::string_view keyword : keywords) {
        if (type == name && schema.contains(keyword)) result[keyword] = schema[keyword];
      }
    }
    if (type == "object") rewrite_object(result, path, depth + 1);
    if (type == "array") rewrite_array(result, path, depth + 1);
    if (type == "string") check_string(result, path);
    return result;
  }

  static void require_string_shapes(const Json& schema, const std::string& path) {
    require_shape(!schema.contains("format") || schema["format"].is_string(), path, "format",
                  "a string");
    const Json& patterns = keyword_of(schema, "pattern");
    require_shape(!patterns.is_object() && std::ranges::all_of(patterns, &Json::is_string), path,
                  "pattern", "a string");
  }

  /// zod names formats of its own, and says with a pattern what they are.
  static void check_string(const Json& schema, const std::string& path) {
    require_string_shapes(schema, path);
    if (!schema.contains("format") || schema.contains("pattern")) return;
    const std::string format = schema["format"];
    if (!format_pattern(format)) refuse(path, "the format " + quote(format));
  }

  void rewrite_member(Json& schema, const char* key, const std::string& path, int depth) {
    if (schema.contains(key) && schema[key] != false) {
      schema[key] = rewrite(schema[key], fmt::format("{}/{}", path, key), depth);
    }
  }

  void rewrite_array(Json& schema, const std::string& path, int depth) {
    if (schema.contains("prefixItems")) {
      require_shape(schema["prefixItems"].is_array(), path, "prefixItems", "an array");
      for (Json& item : schema["prefixItems"]) item = rewrite(item, path + "/prefixItems", depth);
    } else if (!schema.contains("items") && !schema.contains("unevaluatedItems")) {
      schema["items"] = true;
    }
    rewrite_member(schema, "items", path, depth);
    rewrite_member(schema, "unevaluatedItems", path, depth);
  }

  void rewrite_object(Json& schema, const std::string& path, int depth) {
    if (!schema.contains("additionalProperties") && schema.contains("unevaluatedProperties")) {
      schema["additionalProperties"] = Json(schema["unevaluatedProperties"]);
    }
    schema.erase("unevaluatedProperties");
    if (!schema.contains("properties") && !schema.contains("additionalProperties")) {
      schema["additionalProperties"] = true;
    }
    if (schema.contains("properties")) {
      require_shape(schema["properties"].is_object(), path, "properties", "an object");
    }
    const Json required = schema.value("required", Json::array());
    require_shape(required.is_array(), path, "required", "an array of names");
    std::set<std::string> named;
    for (const auto& property : keyword_of(schema, "properties").items()) {
      named.insert(property.key());
    }
    std::set<std::string> distinct;
    for (const Json& name : required) {
      require_shape(name.is_string(), path, "required", "an array of names");
      distinct.insert(name.get<std::string>());
      if (named.contains(name.get<std::string>())) continue;
      Json unnamed = schema.value("additionalProperties", Json(true));
      charge_for(unnamed);
      schema["properties"].emplace(name.get<std::string>(), std::move(unnamed));
    }
    schema["required"] = required;
    const bool may_repeat_names = schema.value("additionalProperties", Json(false)) != false ||
                                  schema.contains("patternProperties");
    if (const Json& least = keyword_of(schema, "minProperties");
        may_repeat_names && least.is_number() && least.get<double>() > distinct.size() + 1) {
      refuse(path, "a minProperties that one free name, repeated, would meet");
    }
    if (schema.contains("patternProperties")) {
      add_pattern_rules(schema, std::move(named), path);
      rewrite_properties(schema["patternProperties"], path + "/patternProperties/", depth);
    }
    if (schema.contains("properties")) {
      rewrite_properties(schema["properties"], path + "/properties/", depth);
    }
    rewrite_member(schema, "additionalProperties", path, depth);
    if (schema.contains("propertyNames")) {
      Json names = flatten(schema["propertyNames"], path + "/propertyNames", depth);
      // pydantic lists the keys of a dict as numbers if they are an enum of numbers.
      if (keyword_of(names, "enum").is_array() && keyword_of(names, "type") == "integer") {
        for (Json& name : names["enum"]) name = name.dump();
        names.erase("type");
      }
      const Json text = {{"type", "string"}};
      schema["propertyNames"] = {{"allOf", Json::array({std::move(names), text})}};
      rewrite_member(schema, "propertyNames", path, depth);
    }
    schema[kSerial] = ++subschemas_;
  }

  /// A property must also fit the schema of each pattern that its name matches. One that is not
  /// `declared` but only required has the schema of additional ones, which a pattern's replaces.
  static void add_pattern_rules(Json& schema, std::set<std::string> declared,
                                const std::string& path) {
    const Json& patterns = keyword_of(schema, "patternProperties");
    require_shape(patterns.is_object(), path, "patternProperties", "an object");
    if (!schema.contains("properties")) return;
    Terms terms;
    for (const auto& [pattern, rule] : patterns.items()) {
      const Language matching = regex_language(pattern, RegexScope::kAnywhere, terms);
      const Dfa names = terms.automaton(term_of(matching, terms));
      for (auto& [name, property] : schema["properties"].items()) {
        GrammarBudget::checkpoint(0);
        if (!names.matches(name)) continue;
        charge_for(rule);
        if (declared.insert(name).second || rule == false) {
          property = rule;
        } else if (property != false) {
          property = {{"allOf", Json::array({property, rule})}};
        }
      }
    }
  }

  /// A property that is `false` stays, so that it cannot come back as an additional one.
  void rewrite_properties(Json& properties, const std::string& path, int depth) {
    for (auto& [name, property] : properties.items()) {
      property = allows_nothing(property) ? Json(false) : rewrite(property, path + name, depth);
    }
  }

  /// A grammar reads oneOf as anyOf, which is right only if no output could fit two options.
  void settle_unions(Json& schema, Json& root) {
    if (!schema.is_structured()) return;
    if (schema.is_object() && keyword_of(schema, "enum").is_array()) return;
    for (Json& child : schema) settle_unions(child, root);
    if (!schema.is_object() || !keyword_of(schema, "oneOf").is_array()) return;
    const std::string path = schema["$comment"];
    for (Json& option : schema["oneOf"]) {
      for (Json& other : schema["oneOf"]) {
        if (&option != &other && !keep_apart(option, other, root, 0)) {
          throw bad_value(
              "",
              "the schema at {} has a oneOf whose options may overlap, which cannot be "
              "enforced; use anyOf, or give each option a type, or a property with its own const",
              quote(path));
        }
      }
    }
    schema["anyOf"] = Json(schema["oneOf"]);
    schema.erase("oneOf");
  }

  /// Whether nothing that is generated for `own` fits `other`, once a property that tells them
  /// apart is required. Both are rewritten.
  bool keep_apart(Json& own, Json& other, Json& root, int depth) {
    GrammarBudget::checkpoint(0);
    if (depth > 8 || ++comparisons_ > 100 * kMostSubschemas) return false;
    if (own == false || other == false) return false;
    const auto apart = [&](Json& a, Json& b) { return keep_apart(a, b, root, depth + 1); };
    const auto target = [&](const Json& schema) -> Json& {
      return root.at(Json::json_pointer(schema["$ref"].get<std::string>().substr(1)));
    };
    if (own.contains("$ref")) return apart(target(own), other);
    if (other.contains("$ref")) return apart(own, target(other));
    for (const char* key : {"anyOf", "oneOf"}) {
      if (!own.contains(key) && !other.contains(key)) continue;
      const bool splits_own = own.contains(key);
      Json& options = (splits_own ? own : other)[key];
      return std::all_of(options.begin(), options.end(), [&](Json& option) {
        return splits_own ? apart(option, other) : apart(own, option);
      });
    }
    const bool takes_other_types = other.contains(kUntyped);
    if (own.contains("enum") || other.contains("enum")) {
      if (takes_other_types) return false;
      const Json& values = own.contains("enum") ? own["enum"] : other["enum"];
      const Json& rest = own.contains("enum") ? other : own;
      return std::none_of(values.begin(), values.end(), [&](const Json& value) {
        GrammarBudget::checkpoint(0);
        return rest.contains("enum") ? lists(rest["enum"], value)
                                     : has_type(value, keyword_of(rest, "type"));
      });
    }
    if (!own.contains("type") || !other.contains("type")) return false;
    const auto is_numeric = [](const Json& type) { return type == "integer" || type == "number"; };
    if (own["type"] != other["type"]) {
      return !takes_other_types && (!is_numeric(own["type"]) || !is_numeric(other["type"]));
    }
    if (!own.contains("properties") || !other.contains("properties")) return false;

    for (const Json& name : keyword_of(other, "required")) {
      if (own.value("additionalProperties", Json(false)) == false &&
          !own.contains("patternProperties") &&
          !own["properties"].contains(name.get<std::string>())) {
        return true;
      }
    }
    for (auto& [name, property] : own["properties"].items()) {
      if (other["properties"].contains(name) && apart(property, other["properties"][name])) {
        if (!lists(own["required"], name)) own["required"].push_back(name);
        return true;
      }
    }
    return false;
  }

  /// xgrammar takes two schemas for one if they differ only in members named "title", "default" and
  /// the like, even where those are names of properties. This keyword keeps them apart.
  static constexpr const char* kSerial = "x-serial";

  /// Marks a schema whose type was taken from its keywords. Only values of that type are generated
  /// for it, but any value of another type fits it too.
  static constexpr const char* kUntyped = "x-untyped";

  const Json& root_;
  std::vector<std::string> targets_;  // Of references, by their number.
  std::map<std::string, size_t> numbers_;
  int subschemas_ = 0;
  int comparisons_ = 0;
};

}  // namespace

const Json& keyword_of(const Json& schema, const char* key) {
  static const Json kAbsent;
  const auto found = schema.find(key);
  return found == schema.end() ? kAbsent : *found;
}

Json enforceable_schema(const Json& schema) { return SchemaRewriter(schema).run(); }

}  // namespace foveal
