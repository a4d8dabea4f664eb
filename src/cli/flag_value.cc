#include "cli/flag_value.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <nlohmann/json.hpp>

#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  // As in Python, a plus sign may lead, and an underscore may stand between two digits.
  const auto is_digit = [&](size_t i) {
    return i < text.size() && text[i] >= '0' && text[i] <= '9';
  };
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool may_skip = i == 0 ? text[i] == '+' : text[i] == '_' && is_digit(i - 1);
    if (!may_skip || !is_digit(i + 1)) plain += text[i];
  }
  Number number{};
  const char* const last = plain.data() + plain.size();
  const auto [end, error] = std::from_chars(plain.data(), last, number);
  return error == std::errc() && end == last ? std::optional(number) : std::nullopt;
}

size_t index_in_any_case(std::initializer_list<std::string_view> words, std::string_view text) {
  const auto same = [&](std::string_view word) {
    return std::ranges::equal(word, text, {}, {},
                              [](unsigned char letter) { return std::tolower(letter); });
  };
  return std::ranges::find_if(words, same) - words.begin();
}

}  // namespace

std::optional<int64_t> parse_size(std::string_view text) {
  const size_t suffix =
      text.size() < 2 ? text.npos : std::string_view("kmgtKMGT").find(text.back());
  if (suffix == text.npos) return parse_number<int64_t>(text);
  text.remove_suffix(1);
  const size_t power = suffix % 4 + 1;
  if (suffix >= 4) {
    const std::optional<int64_t> count = parse_number<int64_t>(text);
    if (!count || *count < 0 || *count > FlagValue::kMaxInt64 >> (10 * power)) return std::nullopt;
    return *count << (10 * power);
  }
  // Moving the decimal point is exact, where multiplying a double is not.
  const size_t point = std::min(text.find('.'), text.size());
  std::string fraction(text.substr(std::min(point + 1, text.size())));
  if (point == 0 || fraction.find_first_not_of("0123456789") != text.npos) return std::nullopt;
  fraction.resize(3 * power, '0');
  return parse_number<int64_t>(std::string(text.substr(0, point)) + fraction);
}

std::optional<bool> parse_switch(std::string_view text) {
  const std::initializer_list<std::string_view> words = {"false", "true", "0",   "1",
                                                         "no",    "yes",  "off", "on"};
  const size_t index = index_in_any_case(words, text);
  return index < words.size() ? std::optional(index % 2 == 1) : std::nullopt;
}

Json parse_json(std::string_view text) {
  bool too_deep = false;
  Json value = Json::parse(
      text,
      [&](int depth, Json::parse_event_t, Json&) {
        too_deep |= depth > kMaxJsonDepth;
        return true;
      },
      /*allow_exceptions=*/false);
  if (too_deep) value = Json::value_t::discarded;
  return value;
}

std::string_view FlagValue::first() const {
  return words_.empty() ? std::string_view() : words_.front();
}

const std::string& FlagValue::text() const { return texts().front(); }

const std::vector<std::string>& FlagValue::texts() const {
  if (words_.empty() || std::ranges::count(words_, "") > 0) {
    throw UsageError("{} needs a value that is not empty", label_);
  }
  return words_;
}

std::optional<std::string> FlagValue::optional_text() const {
  if (first().empty() || first() == "None") return std::nullopt;
  return words_.front();
}

bool FlagValue::is_on() const {
  const std::optional<bool> on = parse_switch(first());
  if (!on) reject("true or false");
  return *on;
}

int64_t FlagValue::within(std::optional<int64_t> value, int64_t least, int64_t most,
                          std::string_view remark) const {
  if (value && *value >= least && *value <= most) return *value;
  const bool open_ended = most >= kMaxInt && !(value && *value > most);
  reject(open_ended ? fmt::format("a whole number of at least {}{}", least, remark)
                    : fmt::format("a whole number from {} to {}{}", least, most, remark));
}

int64_t FlagValue::integer(int64_t least, int64_t most) const {
  return within(parse_number<int64_t>(first()), least, most, "");
}

int64_t FlagValue::size(int64_t least, int64_t most) const {
  return within(parse_size(first()), least, most, ", such as 32768, 32K or 25.6k");
}

double FlagValue::number(double least, double most) const {
  const std::optional<double> value = parse_number<double>(first());
  if (value && *value >= least && *value <= most) return *value;
  reject(fmt::format("a number from {} to {}", least, most));
}

size_t FlagValue::choice(std::initializer_list<std::string_view> choices) const {
  const size_t index = index_in_any_case(choices, first());
  if (index == choices.size()) reject(fmt::format("one of {}", fmt::join(choices, ", ")));
  return index;
}

Json FlagValue::json_object() const {
  Json value = parse_json(optional_text().value_or("{}"));
  if (!value.is_object()) reject("a JSON object, such as '{\"key\": 1}' with its quotes");
  return value;
}

void FlagValue::reject(std::string_view allowed) const {
  throw UsageError("{} must be {}, not {}", label_, allowed, quote(first()));
}

}  // namespace foveal::cli
