#include "text/jinja/arena.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/text_builder.h"
#include "text/jinja/unicode.h"

#include <array>

namespace foveal::jinja {
namespace {

enum class Side { kLeft, kRight, kBoth };

// The text of a string that is about to be read character by character.
std::string_view read_whole(Value string) {
  spend(string.as_string().size() / 2);
  return string.as_string();
}

size_t find_from(Side side, std::string_view text, std::string_view wanted) {
  const size_t found = side == Side::kLeft ? find_text(text, wanted) : text.rfind(wanted);
  const size_t passed = found == kNotFound    ? text.size()
                        : side == Side::kLeft ? found
                                              : text.size() - found;
  spend(1);
  spend_bytes(side == Side::kLeft ? passed : passed * wanted.size());
  return found;
}

std::string_view separator_in(const Parameters& given) {
  if (given[0].as_string().empty()) throw TemplateError("the separator is empty");
  return given[0].as_string();
}

// Takes one word from that side of `text`, where there is no space.
std::string_view take_word(Side side, std::string_view& text) {
  const std::string_view whole = text;
  while (!text.empty()) {
    std::string_view character = side == Side::kLeft ? first_character(text) : last_character(text);
    const size_t size = character.size();
    if (is_space(take_code_point(character))) break;
    text = text.substr(side == Side::kLeft ? size : 0, text.size() - size);
  }
  return whole.substr(side == Side::kLeft ? 0 : text.size(), whole.size() - text.size());
}

// Pieces in the order taken from that side. A negative `cuts` is no limit.
std::vector<Value> split_words(Side side, std::string_view text, int64_t cuts) {
  std::vector<Value> words;
  while (!(text = side == Side::kLeft ? strip_left(text) : strip_right(text)).empty()) {
    spend(1);
    words.push_back(Value::borrow(cuts-- == 0 ? std::exchange(text, {}) : take_word(side, text)));
  }
  return words;
}

std::vector<Value> split_at(Side side, std::string_view text, std::string_view separator,
                            int64_t cuts) {
  std::vector<Value> pieces;
  for (size_t at = 0; cuts != 0 && (at = find_from(side, text, separator)) != kNotFound;
       cuts -= cuts > 0) {
    const std::string_view before = text.substr(0, at);
    const std::string_view after = text.substr(at + separator.size());
    spend(3);
    record_markup(text.substr(at, separator.size()));
    pieces.push_back(Value::borrow(side == Side::kLeft ? before : after));
    text = side == Side::kLeft ? after : before;
  }
  pieces.push_back(Value::borrow(text));
  return pieces;
}

template <Side kSide>
Value split(Value string, const Arguments& arguments) {
  const Parameters given(arguments, {"sep", "maxsplit"});
  const int64_t cuts = std::max<int64_t>(given.integer(1, -1), -1);
  std::vector<Value> pieces = given.text(0)
                                  ? split_at(kSide, string.as_string(), separator_in(given), cuts)
                                  : split_words(kSide, read_whole(string), cuts);
  if (kSide == Side::kRight) std::ranges::reverse(pieces);
  return Value::copy(pieces);
}

template <Side kSide>
Value partition(Value string, const Arguments& arguments) {
  const Parameters given(arguments, {"sep"}, 1);
  const std::vector<Value> pieces = split_at(kSide, string.as_string(), separator_in(given), 1);
  std::array parts{pieces[0], Value::borrow(""), Value::borrow("")};
  if (pieces.size() == 2) parts = {pieces[0], given[0], pieces[1]};
  if (kSide == Side::kRight) std::swap(parts[0], parts[2]);
  return Value::copy(parts, Value::Type::kTuple);
}

template <Side kSide>
Value strip_side(Value string, const Arguments& arguments) {
  const std::optional<std::string_view> characters = Parameters(arguments, {"chars"}).text(0);
  std::string_view text = string.as_string();
  if (characters) spend(text.size() * (characters->size() / 64) / 4);
  if (kSide != Side::kRight) text = strip_left(text, characters);
  if (kSide != Side::kLeft) text = strip_right(text, characters);
  spend(string.as_string().size() - text.size());
  return Value::borrow(text, string.type());
}

bool has_affix(Side side, std::string_view text, Value affix) {
  spend(1);
  spend_bytes(affix.as_string().size());
  return side == Side::kLeft ? text.starts_with(affix.as_string())
                             : text.ends_with(affix.as_string());
}

// The part of `string` that the optional second and third arguments select.
std::string_view searched_part(Value string, const Parameters& given) {
  return slice_of(string, given[1], given[2], Value::none()).as_string();
}

template <Side kSide>
Value starts_or_ends_with(Value string, const Arguments& arguments) {
  const Parameters given(arguments, {"affix", "start", "end"}, 1);
  const std::string_view text = searched_part(string, given);
  const Value affix = given[0];
  return Value::boolean(
      std::ranges::any_of(affix.is(Value::Type::kTuple) ? affix.as_items() : Items(&affix, 1),
                          [&](Value one) { return has_affix(kSide, text, one); }));
}

template <Side kSide>
Value remove_affix(Value string, const Arguments& arguments) {
  const Value affix = Parameters(arguments, {"affix"}, 1)[0];
  const std::string_view text = string.as_string();
  const size_t size = has_affix(kSide, text, affix) ? affix.as_string().size() : 0;
  record_markup(text.substr(kSide == Side::kLeft ? 0 : text.size() - size, size));
  return Value::borrow(text.substr(kSide == Side::kLeft ? size : 0, text.size() - size));
}

template <Side kSide, bool kRequired>
Value position(Value string, const Arguments& arguments) {
  const Parameters given(arguments, {"sub", "start", "end"}, 1);
  const std::string_view text = searched_part(string, given);
  const size_t found = find_from(kSide, text, given[0].as_string());
  if (found == kNotFound && kRequired) throw TemplateError("index() did not find its substring");
  if (found == kNotFound) return Value::integer(-1);
  const std::string_view whole = string.as_string();
  return Value::integer(length(Value::borrow(whole.substr(0, text.data() - whole.data() + found))));
}

Value count(Value string, const Arguments& arguments) {
  const Parameters given(arguments, {"sub", "start", "end"}, 1);
  const std::string_view text = searched_part(string, given);
  if (given[0].as_string().empty()) return Value::integer(length(Value::borrow(text)) + 1);
  return Value::integer(split_at(Side::kLeft, text, given[0].as_string(), -1).size() - 1);
}

Value replace(Value string, const Arguments& arguments) {
  const Parameters given(arguments, {"old", "new", "count"}, 2);
  std::string_view text = string.as_string();
  int64_t cuts = given.integer(2, -1);
  if (!given[0].as_string().empty()) {
    return join(split_at(Side::kLeft, text, given[0].as_string(), cuts), given[1].as_string());
  }
  // The empty string is found before each character and at the end.
  TextBuilder replaced;
  for (text = read_whole(string); cuts != 0; cuts -= cuts > 0) {
    replaced.append(given[1].as_string());
    if (text.empty()) break;
    replaced.append(first_character(text));
    text.remove_prefix(first_character(text).size());
  }
  replaced.append(text);
  return replaced.finish();
}

// `kSide` is where the padding goes.
template <Side kSide>
Value pad(Value string, const Arguments& arguments) {
  const Parameters given(arguments, {"width", "fillchar"}, 1);
  const auto size = static_cast<int64_t>(length(string));
  const int64_t width = std::max(given[0].as_int(), size);
  const int64_t missing = width - size;
  const int64_t left = kSide == Side::kBoth   ? missing / 2 + (missing & width & 1)
                       : kSide == Side::kLeft ? missing
                                              : 0;
  const std::string_view fill = given.text(1).value_or(" ");
  return join(std::array{Value::borrow(repeat(fill, left)), string,
                         Value::borrow(repeat(fill, missing - left))},
              "");
}

Value zfill(Value string, const Arguments& arguments) {
  const std::string_view text = string.as_string();
  const size_t sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  const auto size = static_cast<int64_t>(length(string));
  const int64_t width = std::max(Parameters(arguments, {"width"}, 1)[0].as_int(), size);
  return join(
      std::array{Value::borrow(text.substr(0, sign)), Value::borrow(repeat("0", width - size)),
                 Value::borrow(text.substr(sign))},
      "");
}

template <std::string (*kChange)(std::string_view)>
Value change_case(Value string, const Arguments&) {
  return respelled(kChange(read_whole(string)), string.as_string());
}

bool any_character(Value string, bool (*predicate)(char32_t), bool outcome) {
  for (std::string_view text = read_whole(string); !text.empty();) {
    if (predicate(take_code_point(text)) == outcome) return true;
  }
  return false;
}

template <bool (*kPredicate)(char32_t)>
Value consists_of(Value string, const Arguments&) {
  return Value::boolean(string.truthy() && !any_character(string, kPredicate, false));
}

template <bool (*kWanted)(char32_t), bool (*kOther)(char32_t)>
Value has_one_case(Value string, const Arguments&) {
  return Value::boolean(any_character(string, kWanted, true) &&
                        !any_character(string, kOther, true));
}

bool is_letter_or_number(char32_t code) { return is_letter(code) || is_number(code); }

constexpr NamedBuiltin kMethods[] = {
    {"strip", strip_side<Side::kBoth>},
    {"lstrip", strip_side<Side::kLeft>},
    {"rstrip", strip_side<Side::kRight>},
    {"split", split<Side::kLeft>},
    {"rsplit", split<Side::kRight>},
    {"partition", partition<Side::kLeft>},
    {"rpartition", partition<Side::kRight>},
    {"startswith", starts_or_ends_with<Side::kLeft>},
    {"endswith", starts_or_ends_with<Side::kRight>},
    {"removeprefix", remove_affix<Side::kLeft>},
    {"removesuffix", remove_affix<Side::kRight>},
    {"find", position<Side::kLeft, false>},
    {"rfind", position<Side::kRight, false>},
    {"index", position<Side::kLeft, true>},
    {"rindex", position<Side::kRight, true>},
    {"count", count},
    {"replace", replace},
    {"ljust", pad<Side::kRight>},
    {"rjust", pad<Side::kLeft>},
    {"center", pad<Side::kBoth>},
    {"zfill", zfill},
    {"upper", change_case<to_upper>},
    {"lower", change_case<to_lower>},
    {"capitalize", change_case<capitalize>},
    {"title", change_case<to_title>},
    {"isspace", consists_of<is_space>},
    {"isalpha", consists_of<is_letter>},
    {"isalnum", consists_of<is_letter_or_number>},
    {"isdigit", consists_of<is_digit>},
    {"isdecimal", consists_of<is_digit>},
    {"isnumeric", consists_of<is_number>},
    {"isupper", has_one_case<is_upper, is_lower>},
    {"islower", has_one_case<is_lower, is_upper>},
    {"format",
     [](Value string, const Arguments& arguments) {
       return format_with_braces(string.as_string(), arguments);
     }},
    {"splitlines",
     [](Value string, const Arguments& arguments) {
       const bool keep_ends = Parameters(arguments, {"keepends"})[0].truthy();
       return Value::borrow(split_lines(string.as_string(), keep_ends));
     }},
    {"join",
     [](Value string, const Arguments& arguments) {
       const Items items = iterate(Parameters(arguments, {"iterable"}, 1)[0]);
       for (const Value item : items) {
         if (!item.is_string()) item.fail_expecting("a string to join");
       }
       return join(items, string.as_string());
     }},
};

bool breaks_line(char32_t code) {
  return (code >= 0x0a && code <= 0x0d) || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

}  // namespace

Builtin find_string_method(std::string_view name) { return find_in(kMethods, name); }

Value join(Items items, std::string_view separator) {
  spend(items.size());
  TextBuilder text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text.append(separator);
    text.append(str(items[i]));
  }
  return text.finish();
}

Items split_lines(std::string_view text, bool keep_ends) {
  spend(text.size() / 2);
  std::vector<Value> lines;
  const char* start = text.data();
  while (!text.empty()) {
    const char* end = text.data();
    if (text.starts_with("\r\n")) text.remove_prefix(1);
    const bool breaks = breaks_line(take_code_point(text));
    if (!breaks && !text.empty()) continue;
    spend(3);
    lines.push_back(
        Value::borrow(std::string_view(start, breaks && !keep_ends ? end : text.data())));
    start = text.data();
  }
  return Value::copy(lines).as_items();
}

std::string_view repeat(std::string_view text, int64_t count) {
  return apply(Operator::kMultiply, Value::borrow(text), Value::integer(count)).as_string();
}

}  // namespace foveal::jinja
