#include "text/grammar/network/scalars.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "base/utf8.h"
#include "text/grammar/regular/formats.h"

namespace foveal {
namespace {

std::string decimal_text(const Json& number) {
  if (number.is_number_integer()) return number.dump();
  std::array<char, 400> text{};  // The smallest double has 324 decimals.
  const auto written = std::to_chars(text.data(), text.data() + text.size(), number.get<double>(),
                                     std::chars_format::fixed);
  return {text.data(), written.ptr};
}

const Json* number_keyword(const Json& schema, const char* keyword) {
  const auto found = schema.find(keyword);
  if (found == schema.end()) return nullptr;
  if (!found->is_number()) throw bad_value("", "in the schema, {} must be a number", keyword);
  return &*found;
}

/// The tighter of two keywords. `inward` is the infinity on the allowed side.
std::optional<NumberLimits::Bound> bound_of(const Json& schema, const char* closed_keyword,
                                            const char* open_keyword, double inward) {
  const Json* closed = number_keyword(schema, closed_keyword);
  // In draft 4 and OpenAPI 3.0, the second keyword is a switch on the first.
  const Json flag = schema.value(open_keyword, Json());
  const Json* open = flag.is_boolean() ? nullptr : number_keyword(schema, open_keyword);
  if (flag == true) open = closed;
  if (!open || (closed && (inward > 0 ? *closed > *open : *closed < *open))) {
    return closed ? std::optional(NumberLimits::Bound{decimal_text(*closed)}) : std::nullopt;
  }
  // Clients read a fraction as a double, in which 0.99999999999999999 is not below 1.
  const double inside = std::nextafter(open->get<double>(), inward);
  if (schema.value("type", Json()) == "integer" || std::isinf(inside)) {
    return NumberLimits::Bound{decimal_text(*open), true};
  }
  return NumberLimits::Bound{decimal_text(inside)};
}

}  // namespace

int32_t count_keyword(const Json& schema, const char* keyword, int32_t absent) {
  const Json* given = number_keyword(schema, keyword);
  if (!given) return absent;
  const double count = given->get<double>();
  if (count < 0 || count != std::floor(count)) {
    throw bad_value("", "in the schema, {} must be a whole number of at least 0, not {}", keyword,
                    count);
  }
  return static_cast<int32_t>(std::min<double>(count, kUnbounded));
}

Language string_language(const Json& schema, Terms& terms) {
  Language language{.least = count_keyword(schema, "minLength", 0),
                    .most = count_keyword(schema, "maxLength", kUnbounded)};
  const auto narrow_by = [&](const std::string& pattern, RegexScope scope) {
    language = intersection(language, regex_language(pattern, scope, terms), terms);
  };
  if (schema.contains("pattern")) {  // One pattern, or a list where several parts had one.
    for (const Json& pattern : schema["pattern"]) narrow_by(pattern, RegexScope::kAnywhere);
  }
  if (const auto pattern = format_pattern(schema.value("format", ""))) {
    narrow_by(*pattern, RegexScope::kWhole);
  }
  return language;
}

NumberLimits number_limits(const Json& schema) {
  NumberLimits limits{.integer = schema.value("type", Json()) == "integer",
                      .lower = bound_of(schema, "minimum", "exclusiveMinimum", HUGE_VAL),
                      .upper = bound_of(schema, "maximum", "exclusiveMaximum", -HUGE_VAL)};
  if (const Json* step = number_keyword(schema, "multipleOf")) {
    if (*step <= 0) throw bad_value("", "in the schema, multipleOf must be above 0");
    limits.multiple_of = decimal_text(*step);
  }
  return limits;
}

std::vector<const Json*> listed_values(const Json& schema, NetworkBuilder& builder) {
  const Language strings = string_language(schema, builder.terms());
  const Dfa numbers = number_automaton(number_limits(schema));
  const auto fits = [&](const Json& value) {
    if (value.is_number())
      return value == 0 ? numbers.matches("0") : numbers.matches(decimal_text(value));
    if (!value.is_string()) return true;
    const auto& text = value.get_ref<const std::string&>();
    const auto length = static_cast<int64_t>(utf8::count_characters(text));
    return length >= strings.least && length <= strings.most &&
           builder.automaton(strings.term).matches(text);
  };
  std::vector<const Json*> values;
  for (const Json& value : schema["enum"]) {
    if (fits(value)) values.push_back(&value);
  }
  return values;
}

}  // namespace foveal
