#include "text/jinja/formatting.h"

#include <algorithm>
#include <charconv>

#include "base/utf8.h"
#include "text/jinja/arena.h"
#include "text/jinja/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/text_builder.h"
#include "text/jinja/unicode.h"

namespace foveal::jinja {
namespace {

constexpr size_t kMaxWidthDigits = 4;

std::string_view take_while(std::string_view& text, std::string_view characters) {
  const std::string_view taken = text.substr(0, text.find_first_not_of(characters));
  text.remove_prefix(taken.size());
  return taken;
}

// Takes what stands before `end`, and `end` itself.
std::string_view take_until(std::string_view& text, char end) {
  const size_t size = text.find(end);
  if (size == kNotFound) throw TemplateError("a format string lacks a closing '{}'", end);
  const std::string_view taken = text.substr(0, size);
  text.remove_prefix(size + 1);
  return taken;
}

// fmt would write a byte, not a character.
std::string character_of(int64_t code) {
  if (code < 0 || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) {
    throw TemplateError("{} is not the number of a character", code);
  }
  std::string character;
  utf8::append(character, code);
  return character;
}

// Python pads and cuts text by characters, where fmt goes by their width on a terminal. So fmt lays
// out a stand-in with one letter for each character, and they then take its place.
std::string format_text(std::string_view text, const std::string& field) {
  const char letter = field.find('a') == kNotFound ? 'a' : 'b';  // Not the fill.
  const std::string laid_out =
      fmt::format(fmt::runtime(field), std::string(utf8::count_characters(text), letter));
  std::string result;
  for (const char byte : laid_out) {
    if (byte != letter) {
      result += byte;
    } else {
      const std::string_view character = first_character(text);
      result += character;
      text.remove_prefix(character.size());
    }
  }
  return result;
}

// fmt's format specifications are Python's, in all that templates use.
std::string format_field(Value value, std::string_view specification) {
  size_t digits = 0;
  for (const char byte : specification) {
    digits = byte >= '0' && byte <= '9' ? digits + 1 : 0;
    if (digits > kMaxWidthDigits) throw TemplateError("the format '{}' is too wide", specification);
  }
  const std::string field = fmt::format("{{:{}}}", specification);
  try {
    if (!value.is_number()) return format_text(value.as_string(), field);
    if (value.is_integral() && specification.ends_with('c')) {
      const std::string_view layout = specification.substr(0, specification.size() - 1);
      const bool is_aligned = layout.find_first_of("<^>") != kNotFound;
      return format_text(character_of(value.as_int()),
                         fmt::format("{{:{}{}}}", is_aligned ? "" : ">", layout));
    }
    if (value.is_integral() && std::string_view("eEfFgG").find(specification.back()) == kNotFound) {
      return fmt::format(fmt::runtime(field), value.as_int());
    }
    return fmt::format(fmt::runtime(field), value.as_float());
  } catch (const fmt::format_error&) {
    throw TemplateError("the format '{}' is not supported for {}", specification,
                        value.type_name());
  }
}

void append_field(TextBuilder& text, Value value, std::string_view specification) {
  if (specification.empty()) return text.append(str(value));
  const std::string field = format_field(value, specification);
  if (!value.is_string()) return text.write(field);
  text.append(field, value.as_string().substr(0, field.size()));  // A precision cuts it.
}

// Takes one conversion such as `-5.2f` from `pattern`, and applies it.
void append_conversion(TextBuilder& text, std::string_view& pattern, Value value) {
  const std::string_view flags = take_while(pattern, "-+ 0#");
  const std::string_view size = take_while(pattern, "0123456789.");
  if (pattern.empty()) throw TemplateError("a format string ends inside a conversion");
  const char type = pattern.front();
  pattern.remove_prefix(1);

  const bool left = flags.find('-') != kNotFound;
  if (type == 's' || type == 'r') {
    return append_field(text, type == 's' ? Value::borrow(str(value)) : repr(value),
                        fmt::format("{}{}", left ? '<' : '>', size));
  }
  std::string specification = left ? "<" : "";
  for (const char flag : {'+', ' ', '#', '0'}) {
    if (flags.find(flag) != kNotFound) specification += flag;
  }
  const bool whole = type == 'd' || type == 'i';
  if (!value.is_number()) value.fail_expecting("a number");
  append_field(text, whole ? truncate_to_int(value) : value,
               fmt::format("{}{}{}", specification, size, whole ? 'd' : type));
}

Value find_field(std::string_view name, const Arguments& arguments, size_t& next) {
  size_t index = next;
  if (name.empty()) {
    ++next;
  } else if (std::from_chars(name.begin(), name.end(), index).ptr != name.end()) {
    const auto found = std::ranges::find(arguments.keywords, name, &Arguments::Keyword::name);
    if (found == arguments.keywords.end()) throw TemplateError("format() has no field '{}'", name);
    return found->value;
  }
  if (index >= arguments.positional.size()) throw TemplateError("format() has too few arguments");
  return arguments.positional[index];
}

}  // namespace

Value format_with_percent(std::string_view pattern, Value operand) {
  spend(pattern.size());
  Items values = operand.is(Value::Type::kTuple) ? operand.as_items() : Items(&operand, 1);
  TextBuilder text;
  while (pattern.find('%') != kNotFound) {
    text.append(take_until(pattern, '%'));
    if (pattern.starts_with('%')) {
      text.append(pattern.substr(0, 1));
      pattern.remove_prefix(1);
    } else if (pattern.starts_with('(')) {
      const std::string_view name = take_until(pattern, ')').substr(1);
      const Value* value = operand.as_dict().find(Value::borrow(name));
      if (!value) throw TemplateError("the format string names '{}', which is not given", name);
      append_conversion(text, pattern, *value);
    } else {
      if (values.empty()) throw TemplateError("too few arguments for the format string");
      append_conversion(text, pattern, values.front());
      values = values.subspan(1);
    }
  }
  if (!values.empty() && !operand.is_dict()) {
    throw TemplateError("too many arguments for the format string");
  }
  text.append(pattern);
  return text.finish();
}

Value format_with_braces(std::string_view pattern, const Arguments& arguments) {
  spend(pattern.size());
  TextBuilder text;
  size_t next = 0;
  for (size_t brace = 0; (brace = pattern.find_first_of("{}")) != kNotFound;) {
    text.append(pattern.substr(0, brace));
    pattern.remove_prefix(brace);
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      text.append(pattern.substr(0, 1));
      pattern.remove_prefix(2);
      continue;
    }
    if (pattern.starts_with('}')) throw TemplateError("a format string has a single '}}'");
    const std::string_view field = take_until(pattern, '}').substr(1);
    const size_t colon = field.find(':');
    std::string_view name = field.substr(0, colon);
    const bool as_repr = name.ends_with("!r");
    if (as_repr || name.ends_with("!s")) name.remove_suffix(2);
    const Value value = find_field(name, arguments, next);
    append_field(text, as_repr ? repr(value) : value,
                 colon == kNotFound ? "" : field.substr(colon + 1));
  }
  text.append(pattern);
  return text.finish();
}

}  // namespace foveal::jinja
