#include "chat/request/field.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

namespace foveal {
namespace {

constexpr size_t kMaxKeyBytesInPath = 64;

std::string describe(const Json& value) {
  if (value.is_object()) return "an object";
  if (value.is_array()) return "a list";
  if (value.is_string()) return "the string " + quote(value.get_ref<const std::string&>(), 40);
  return value.dump();
}

}  // namespace

Field::Field(const Json* value, std::string path)
    : value_(value && !value->is_null() ? value : nullptr), path_(std::move(path)) {}

bool Field::is_boolean() const { return value_ && value_->is_boolean(); }
bool Field::is_text() const { return value_ && value_->is_string(); }
bool Field::is_number() const { return value_ && value_->is_number(); }
bool Field::is_list() const { return value_ && value_->is_array(); }
bool Field::is_object() const { return value_ && value_->is_object(); }

bool Field::equals(std::string_view json_text) const {
  return value_ && *value_ == Json::parse(json_text);
}

bool Field::boolean() const {
  if (!is_boolean()) throw mismatch("true or false");
  return value_->get<bool>();
}

int Field::integer() const {
  const int64_t value = wide_integer();
  if (!std::in_range<int>(value)) throw bad_value(path_, "{} does not fit in 32 bits", value);
  return static_cast<int>(value);
}

int64_t Field::wide_integer() const {
  if (!is_number()) throw mismatch("an integer");
  if (value_->is_number_float()) {
    // Some languages write every number with a fraction.
    const double value = value_->get<double>();
    if (value != std::trunc(value)) throw mismatch("an integer");
    if (std::abs(value) < 0x1p63) return static_cast<int64_t>(value);
  } else if (!value_->is_number_unsigned() || std::in_range<int64_t>(value_->get<uint64_t>())) {
    return value_->get<int64_t>();
  }
  throw bad_value(path_, "{} does not fit in a signed 64-bit integer", describe(*value_));
}

float Field::number() const {
  const double value = wide_number();
  if (std::abs(value) > std::numeric_limits<float>::max()) {
    throw bad_value(path_, "{} is too large", value);
  }
  return static_cast<float>(value);
}

double Field::wide_number() const {
  if (!is_number()) throw mismatch("a number");
  return value_->get<double>();
}

std::string_view Field::text() const {
  if (!is_text()) throw mismatch("a string");
  return value_->get_ref<const std::string&>();
}

std::vector<TokenId> Field::token_ids() const {
  std::vector<TokenId> ids(size());
  for (size_t i = 0; i < ids.size(); ++i) {
    // Lists are long, so an item's path is spelled out only when it is at fault.
    try {
      ids[i] = Field((*value_)[i], {}).integer();
    } catch (const RequestError& error) {
      throw error.at(item(i).path());
    }
    if (ids[i] < 0) throw bad_value(item(i).path(), "a token id is at least 0, not {}", ids[i]);
  }
  return ids;
}

std::optional<bool> Field::optional_boolean() const {
  return value_ ? std::optional(boolean()) : std::nullopt;
}

std::optional<std::string_view> Field::optional_text() const {
  return value_ ? std::optional(text()) : std::nullopt;
}

std::optional<int> Field::at_least(int least) const {
  if (!value_) return std::nullopt;
  const int value = integer();
  if (value < least) throw bad_value(path_, "must be at least {}, not {}", least, value);
  return value;
}

std::string_view Field::one_of(std::initializer_list<std::string_view> choices) const {
  if (std::ranges::find(choices, text()) == choices.end()) {
    throw bad_value(path_, "must be one of {}, not {}", fmt::join(choices, ", "), quote(text()));
  }
  return text();
}

std::string Field::dump() const { return value_ ? value_->dump() : "null"; }

size_t Field::size() const {
  if (!is_list()) throw mismatch("a list");
  return value_->size();
}

Field Field::item(size_t index) const {
  return {index < size() ? &(*value_)[index] : nullptr, fmt::format("{}[{}]", path_, index)};
}

Field Field::operator[](std::string_view key) const {
  const Json* member = nullptr;
  if (object()) {
    const auto& entries = value_->get_ref<const Json::object_t&>();
    const auto found = std::find_if(entries.begin(), entries.end(),
                                    [&](const auto& entry) { return entry.first == key; });
    if (found != entries.end()) member = &found->second;
  }
  return {member, member_path(path_, key)};
}

std::vector<std::pair<std::string_view, Field>> Field::members() const {
  std::vector<std::pair<std::string_view, Field>> members;
  if (!object()) return members;
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, Field(value, member_path(path_, key)));
  }
  return members;
}

const Json* Field::object() const {
  if (value_ && !is_object()) throw mismatch("an object");
  return value_;
}

RequestError Field::mismatch(std::string_view expected) const {
  constexpr auto kKind = RequestError::Kind::kBadSchema;
  if (!value_) return {kKind, path_, "is required, and must be {}", expected};
  return {kKind, path_, "must be {}, not {}", expected, describe(*value_)};
}

std::string member_path(std::string_view parent, std::string_view key) {
  return fmt::format("{}{}{}{}", parent, parent.empty() ? "" : ".",
                     key.substr(0, kMaxKeyBytesInPath),
                     key.size() > kMaxKeyBytesInPath ? "..." : "");
}

RequestError with_field(const RequestError& error, std::string field) {
  const size_t prefix = error.field().empty() ? 0 : error.field().size() + 2;
  return {error.kind(), std::move(field), "{}", error.what() + prefix};
}

RequestError not_supported(std::string field, std::string_view what) {
  return bad_value(std::move(field), "foveal does not support {}; leave it out of the request",
                   what);
}

}  // namespace foveal
