#include "chat/output/parsers/value_type.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "chat/output/parsers/json_syntax.h"
#include "chat/output/parsers/json_text.h"
#include "chat/output/parsers/marker_scanner.h"
#include "chat/request/json_parser.h"
#include "net/url.h"

namespace foveal {
namespace {

struct Literal {
  std::string_view spelling;
  std::string_view json;
  ValueKinds kind;
};

/// Templates print past arguments as Python does, so models write them that way too.
constexpr Literal kLiterals[] = {
    {"true", "true", value_kind::kBoolean},   {"True", "true", value_kind::kBoolean},
    {"false", "false", value_kind::kBoolean}, {"False", "false", value_kind::kBoolean},
    {"null", "null", value_kind::kNull},      {"None", "null", value_kind::kNull}};

std::string_view respelled(std::string_view word) {
  for (const Literal& literal : kLiterals) {
    if (literal.spelling == word) return literal.json;
  }
  return word;
}

/// Returns the kinds, other than strings, that a value beginning with `start` may have.
ValueKinds kinds_that_start(std::string_view start) {
  if (start.empty()) return value_kind::kAny & ~value_kind::kString;
  if (start.front() == '[') return value_kind::kList;
  if (start.front() == '{') return value_kind::kObject;
  if (start.front() == '-' || (start.front() >= '0' && start.front() <= '9')) {
    return value_kind::kNumber;
  }
  ValueKinds kinds = 0;
  for (const Literal& literal : kLiterals) {
    if (literal.spelling.starts_with(start)) kinds |= literal.kind;
  }
  return kinds;
}

/// The kind of value, other than a string, that `text` spells with no white space round it; or 0.
ValueKinds kind_spelled(std::string_view text) {
  if (!is_json(text) || is_white_space(text.back())) return 0;
  const ValueKinds kinds = kinds_that_start(text);
  if (kinds != value_kind::kNumber) return kinds;
  return text.find_first_of(".eE") == std::string_view::npos ? value_kind::kInteger
                                                             : value_kind::kFraction;
}

}  // namespace

ValueType::ValueType(const Json& parameters, std::string key) : key_(std::move(key)) {
  if (const std::optional<ValueKinds> kinds = kinds_of_parameter(parameters, key_)) {
    parameters_ = &parameters;
    kinds_ = *kinds;
  }
}

bool ValueType::is_surely_text(std::string_view start) const {
  return (kinds_ & value_kind::kOtherString) != 0 && (kinds_ & kinds_that_start(start)) == 0;
}

std::string ValueType::to_json(std::string_view value) const {
  if (is_surely_text(value)) return json_quoted(value);
  const bool fits_as_string = allows_string(value);
  const bool is_listed = fits_as_string && (kinds_ & value_kind::kOtherString) == 0;
  const std::string_view json = respelled(value);
  if (!is_listed && (kinds_ & kind_spelled(json)) != 0 && (!fits_as_string || allows_json(json))) {
    return std::string(json);
  }
  return fits_as_string ? json_quoted(value) : misfit_to_json(value);
}

/// Converts a value that fits no reading, forgiving padding, a quoted enum value, and 0/1 booleans.
std::string ValueType::misfit_to_json(std::string_view value) const {
  if ((kinds_ & value_kind::kOtherString) != 0) return json_quoted(value);
  const std::string_view bare = trimmed(value);
  if (allows_string(bare)) return json_quoted(bare);
  const std::string_view json = respelled(bare);
  if ((kinds_ & ~value_kind::kNull) == value_kind::kBoolean && (json == "0" || json == "1")) {
    return json == "1" ? "true" : "false";
  }
  const bool is_meant_as_json = (kinds_ & value_kind::kString) == 0 ||
                                (kinds_ & kind_spelled(json)) != 0 ||
                                (json.starts_with('"') && is_json(json) && allows_json(json));
  return is_meant_as_json && is_json(json) ? std::string(json) : json_quoted(value);
}

std::string ValueType::to_cut_json(std::string_view start) const {
  if (start.empty() || (kinds_ & kinds_that_start(trimmed(start))) != 0) {
    return std::string(start);
  }
  std::string json = "\"";
  append_json_escaped(start, json);
  return json;
}

bool ValueType::allows_string(std::string_view text) const {
  return (kinds_ & value_kind::kString) != 0 && parameter_allows(*parameters_, key_, Json(text));
}

bool ValueType::allows_json(std::string_view json) const {
  try {
    const auto holder = parse_json_object(fmt::format(R"({{"value": {}}})", json), "");
    return parameter_allows(*parameters_, key_, holder->front());
  } catch (const RequestError&) {  // Too large to check, so it stays a string.
    return false;
  }
}

}  // namespace foveal
