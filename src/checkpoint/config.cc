#include "checkpoint/config.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"

namespace foveal {

Config::Config(std::shared_ptr<const Json> object, std::string origin, std::string prefix)
    : object_(std::move(object)), origin_(std::move(origin)), prefix_(std::move(prefix)) {}

Config Config::read(const std::filesystem::path& path) {
  return {std::make_shared<const Json>(read_json_object(path)), path.string()};
}

Config Config::read_if_present(const std::filesystem::path& path) {
  return std::filesystem::exists(path) ? read(path) : parse("{}", path.string());
}

Config Config::parse(std::string_view text, std::string origin) {
  Json object = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) throw LoadError("{} must be a JSON object, not {}", origin, quote(text));
  return {std::make_shared<const Json>(std::move(object)), std::move(origin)};
}

Config Config::merged(const Config& overrides) const {
  if (overrides.object_->empty()) return *this;
  auto object = std::make_shared<Json>(*object_);
  object->merge_patch(*overrides.object_);
  return {std::move(object), fmt::format("{} with {}", origin_, overrides.origin_), prefix_};
}

Config Config::with_content(Json object) const {
  return {std::make_shared<const Json>(std::move(object)), origin_, prefix_};
}

const Json* Config::find(const char* key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool Config::has(const char* key) const { return find(key) != nullptr; }

bool Config::is_null(const char* key) const { return object_->contains(key) && !has(key); }

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& item : object_->items()) names.push_back(item.key());
  return names;
}

Config Config::child(const char* key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) refuse(key, "it must be an object");
  auto object = value != nullptr ? std::shared_ptr<const Json>(object_, value)
                                 : std::make_shared<const Json>(Json::object());
  return {std::move(object), origin_, fmt::format("{}{}.", prefix_, key)};
}

template <class T>
T Config::typed(const char* key, const Json& value) const {
  if constexpr (std::is_same_v<T, bool>) {
    if (!value.is_boolean()) refuse(key, "it must be true or false");
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!value.is_string()) refuse(key, "it must be text");
  } else if (!value.is_number()) {
    refuse(key, "it must be a number");
  } else if constexpr (std::is_integral_v<T>) {
    const double number = value.get<double>();
    if (number != std::floor(number)) refuse(key, "it must be a whole number");
    if (std::abs(number) >= static_cast<double>(std::numeric_limits<T>::max())) {
      refuse(key, "that is too large");
    }
  }
  return value.get<T>();
}

template <class T>
T Config::scalar(const char* key, std::optional<T> fallback) const {
  if (const Json* value = find(key)) return typed<T>(key, *value);
  if (!fallback) refuse(key, "the model needs it");
  return *std::move(fallback);
}

template <class T>
std::vector<T> Config::list(const char* key, std::vector<T> fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_array()) return {typed<T>(key, *value)};
  std::vector<T> values;
  for (const Json& element : *value) values.push_back(typed<T>(key, element));
  return values;
}

int Config::size(const char* key, std::optional<int> fallback) const {
  return size_up_to(key, fallback, kLargestSize);
}

int Config::size_up_to(const char* key, std::optional<int> fallback, int most) const {
  const int value = scalar<int>(key, fallback);
  if (value < 1 || value > most) refuse(key, fmt::format("it must be from 1 to {}", most));
  return value;
}

int64_t Config::integer(const char* key, std::optional<int64_t> fallback) const {
  return scalar(key, fallback);
}

double Config::number(const char* key, std::optional<double> fallback) const {
  return scalar(key, fallback);
}

bool Config::flag(const char* key, bool fallback) const { return scalar<bool>(key, fallback); }

std::string Config::text(const char* key, std::optional<std::string> fallback) const {
  return scalar(key, std::move(fallback));
}

std::vector<int> Config::integers(const char* key, std::vector<int> fallback) const {
  return list(key, std::move(fallback));
}

std::vector<double> Config::numbers(const char* key, std::vector<double> fallback) const {
  return list(key, std::move(fallback));
}

std::vector<std::string> Config::texts(const char* key) const { return list<std::string>(key, {}); }

void Config::refuse(const char* key, std::string_view problem) const {
  constexpr size_t kLongestShown = 200;
  const Json* value = find(key);
  const std::string shown = value == nullptr ? "missing" : value->dump(-1, ' ', true);
  throw LoadError("{}: {}{} is {}{}; {}", origin_, prefix_, key, shown.substr(0, kLongestShown),
                  shown.size() > kLongestShown ? "..." : "", problem);
}

void Config::require(const char* key, std::string_view value, std::string_view reason) const {
  const Json* found = find(key);
  if (found == nullptr || found->empty() || *found == Json::parse(value)) return;
  refuse(key, fmt::format("it must be {}, since {}", value, reason));
}

}  // namespace foveal
