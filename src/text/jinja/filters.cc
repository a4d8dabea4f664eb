// The filters on single values: text and numbers.

#include <charconv>
#include <cmath>

#include "text/jinja/arena.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/text_builder.h"
#include "text/jinja/unicode.h"

namespace foveal::jinja {
namespace {

using Type = Value::Type;

Value to_string(Value value, const Arguments& = {}) {
  return value.is_string() ? value : Value::borrow(str(value));
}

Value call_method(std::string_view name, Value value, const Arguments& arguments) {
  return find_string_method(name)(to_string(value), arguments);
}

// An indent is given as text or as a number of spaces.
std::string_view indentation(Value width) {
  return width.is_string() ? width.as_string() : repeat(" ", width.as_int());
}

Value tojson(Value value, const Arguments& arguments) {
  const Parameters given(arguments, {"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ensure_ascii = given[0].truthy(), .sort_keys = given[3].truthy()};
  if (!given[1].is_none()) {
    style.indent = indentation(given[1]);
    style.item_separator = ",";
  }
  if (!given[2].is_none()) {
    const Items separators = iterate(given[2]);
    if (separators.size() != 2) given[2].fail_expecting("two separators");
    style.item_separator = separators[0].as_string();
    style.key_separator = separators[1].as_string();
  }
  return to_json(value, style);
}

Value with_default(Value value, const Arguments& arguments) {
  const Parameters given(arguments, {"default_value", "boolean"});
  const bool missing = !value.is_defined() || (given[1].truthy() && !value.truthy());
  return missing ? given.get(0, Value::borrow("")) : value;
}

Value indent(Value value, const Arguments& arguments) {
  const Parameters given(arguments, {"width", "first", "blank"});
  const std::string_view prefix = indentation(given.get(0, Value::integer(4)));
  const Items lines =
      split_lines(apply(Operator::kAdd, value, Value::borrow("\n")).as_string(), false);
  TextBuilder text;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) text.write("\n");
    if (i == 0 ? given[1].truthy() : given[2].truthy() || lines[i].truthy()) text.write(prefix);
    text.append(lines[i].as_string());
  }
  return text.finish();
}

// Unlike `str.title`, this starts a word only after a space, a hyphen or an opening bracket.
Value title(Value value, const Arguments&) {
  const std::string_view whole = str(value);
  std::string_view text = whole;
  spend(text.size());
  std::string titled;
  bool starts_word = true;
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    titled += starts_word ? to_upper(character) : to_lower(character);
    starts_word = is_space(take_code_point(text)) ||
                  std::string_view("-({[<").find(character) != std::string_view::npos;
  }
  return respelled(titled, whole);
}

Value truncate(Value value, const Arguments& arguments) {
  const Parameters given(arguments, {"length", "killwords", "end", "leeway"});
  const int64_t limit = given.integer(0, 255);
  const int64_t leeway = given.integer(3, 5);
  const Value end = given.get(2, Value::borrow("..."));
  const auto end_size = static_cast<int64_t>(length(end));
  if (limit < end_size || leeway < 0) throw TemplateError("truncate has no room for its ending");
  if (static_cast<int64_t>(length(value)) - limit <= leeway) return value;
  std::string_view kept =
      slice_of(value, Value::none(), Value::integer(limit - end_size), Value::none()).as_string();
  if (!given[1].truthy()) kept = kept.substr(0, kept.rfind(' '));
  return apply(Operator::kAdd, Value::borrow(kept), end);
}

Value wordcount(Value value, const Arguments&) {
  std::string_view text = str(value);
  spend(text.size());
  int64_t words = 0;
  for (bool in_word = false; !text.empty();) {
    const char32_t code = take_code_point(text);
    const bool was_in_word =
        std::exchange(in_word, is_letter(code) || is_number(code) || code == '_');
    words += in_word && !was_in_word;
  }
  return Value::integer(words);
}

Value format(Value value, const Arguments& arguments) {
  return format_with_percent(str(value), arguments.keywords.empty()
                                             ? Value::copy(arguments.positional, Type::kTuple)
                                             : make_dict(arguments));
}

Value replace_filter(Value value, const Arguments& arguments) {
  const Parameters given(arguments, {"old", "new", "count"}, 2);
  return call_method("replace", value, {{to_string(given[0]), to_string(given[1]), given[2]}});
}

// A number's text without what Python allows around and inside it.
std::string digits_of(Value string) {
  spend(string.as_string().size());
  std::string digits(strip(string.as_string()));
  if (digits.starts_with('+')) digits.erase(0, 1);
  if (!digits.starts_with('_') && !digits.ends_with('_')) std::erase(digits, '_');
  return digits;
}

std::optional<double> parse_float(Value value) {
  if (value.is_number() || !value.is_defined()) return value.as_float();
  if (!value.is_string()) return std::nullopt;
  const std::string digits = digits_of(value);
  const char* end = digits.data() + digits.size();
  double number = 0;
  const auto parsed = std::from_chars(digits.data(), end, number);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional(number) : std::nullopt;
}

Value to_float(Value value, const Arguments& arguments) {
  const std::optional<double> number = parse_float(value);
  return number ? Value::real(*number) : Parameters(arguments, {"default"}).get(0, Value::real(0));
}

Value to_int(Value value, const Arguments& arguments) {
  const Parameters given(arguments, {"default", "base"});
  if (value.is_integral()) return truncate_to_int(value);
  const int64_t base = given.integer(1, 10);
  if (value.is_string() && base >= 2 && base <= 36) {
    std::string digits = to_lower(digits_of(value));
    const std::string_view prefix = base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : "";
    if (digits.starts_with(prefix)) digits.erase(0, prefix.size());
    const char* end = digits.data() + digits.size();
    int64_t number = 0;
    const auto parsed = std::from_chars(digits.data(), end, number, static_cast<int>(base));
    if (parsed.ec == std::errc() && parsed.ptr == end) return Value::integer(number);
  }
  const std::optional<double> number = parse_float(value);
  return number && std::isfinite(*number) ? truncate_to_int(Value::real(*number))
                                          : given.get(0, Value::integer(0));
}

Value round(Value value, const Arguments& arguments) {
  const Parameters given(arguments, {"precision", "method"});
  const int64_t digits = std::clamp<int64_t>(given.integer(0, 0), -300, 300);
  const std::string_view method = given.text(1).value_or("common");
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const double number = value.as_float();
  if (method == "ceil") return Value::real(std::ceil(number * scale) / scale);
  if (method == "floor") return Value::real(std::floor(number * scale) / scale);
  if (method != "common") throw TemplateError("round has no method '{}'", method);
  // Printing rounds the exact value, as Python does; scaling it first would not.
  const double rounded =
      digits < 0 ? std::nearbyint(number * scale) * std::pow(10.0, static_cast<double>(-digits))
                 : *parse_float(Value::copy(fmt::format("{:.{}f}", number, digits)));
  return value.is_integral() ? truncate_to_int(Value::real(rounded)) : Value::real(rounded);
}

Value escape_filter(Value value, const Arguments&) { return escape(value); }

constexpr NamedBuiltin kFilters[] = {
    {"tojson", tojson},
    {"string", to_string},
    {"default", with_default},
    {"d", with_default},
    {"indent", indent},
    {"title", title},
    {"truncate", truncate},
    {"wordcount", wordcount},
    {"format", format},
    {"replace", replace_filter},
    {"float", to_float},
    {"int", to_int},
    {"round", round},
    {"escape", escape_filter},
    {"e", escape_filter},
    {"forceescape",
     [](Value value, const Arguments&) { return escape(Value::borrow(str(value))); }},
    {"safe",
     [](Value value, const Arguments&) { return Value::borrow(str(value), Type::kMarkup); }},
    {"trim",
     [](Value value, const Arguments& given) { return call_method("strip", value, given); }},
    {"upper", [](Value value, const Arguments&) { return call_method("upper", value, {}); }},
    {"lower", [](Value value, const Arguments&) { return call_method("lower", value, {}); }},
    {"capitalize",
     [](Value value, const Arguments&) { return call_method("capitalize", value, {}); }},
    {"center",
     [](Value value, const Arguments& arguments) {
       const Value width = Parameters(arguments, {"width"}).get(0, Value::integer(80));
       return call_method("center", value, {{width}});
     }},
    {"abs",
     [](Value value, const Arguments&) {
       return std::signbit(value.as_float()) ? negate(value) : value;
     }},
    {"attr",
     [](Value value, const Arguments& arguments) {
       const std::string_view name = Parameters(arguments, {"name"}, 1)[0].as_string();
       return value.is_dict() ? method_of(value, name).value_or(Value::undefined(name))
                              : attribute_of(value, name);
     }},
};

}  // namespace

Builtin find_filter(std::string_view name) {
  const Builtin filter = find_in(kFilters, name);
  return filter ? filter : find_sequence_filter(name);
}

}  // namespace foveal::jinja
