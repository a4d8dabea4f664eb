#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace foveal {

/// An object in one of a checkpoint's JSON files, read with types checked. A null counts as absent.
/// A value that is absent without a fallback, or has the wrong type, is a LoadError that names the
/// file and the key.
class Config {
 public:
  static Config read(const std::filesystem::path& path);

  /// An empty object if the file does not exist.
  static Config read_if_present(const std::filesystem::path& path);

  /// JSON text from a flag, which `origin` names.
  static Config parse(std::string_view text, std::string origin);

  /// `overrides` laid over this object and the objects inside it; a null removes its key.
  Config merged(const Config& overrides) const;

  /// Other content under the same name in messages.
  Config with_content(Json object) const;
  const Json& content() const { return *object_; }

  bool has(const char* key) const;

  /// Whether the key is written as null, for the few that have another default.
  bool is_null(const char* key) const;
  std::vector<std::string> keys() const;

  /// An empty object if absent.
  Config child(const char* key) const;

  /// A whole number from 1 to `kLargestSize`.
  int size(const char* key, std::optional<int> fallback = std::nullopt) const;
  int size_up_to(const char* key, std::optional<int> fallback, int most) const;
  int64_t integer(const char* key, std::optional<int64_t> fallback = std::nullopt) const;
  double number(const char* key, std::optional<double> fallback = std::nullopt) const;
  bool flag(const char* key, bool fallback) const;
  std::string text(const char* key, std::optional<std::string> fallback = std::nullopt) const;

  /// A lone value counts as a list of one.
  std::vector<int> integers(const char* key, std::vector<int> fallback = {}) const;
  std::vector<double> numbers(const char* key, std::vector<double> fallback = {}) const;
  std::vector<std::string> texts(const char* key) const;

  /// Throws a LoadError that shows the key and its value, followed by `problem`.
  [[noreturn]] void refuse(const char* key, std::string_view problem) const;

  /// For a setting of which foveal has one value: refuses the key, because of `reason`, unless it
  /// is absent, empty or equal to the JSON text `value`.
  void require(const char* key, std::string_view value, std::string_view reason) const;

  static constexpr int kLargestSize = 1 << 24;

 private:
  Config(std::shared_ptr<const Json> object, std::string origin, std::string prefix = "");

  const Json* find(const char* key) const;
  template <class T>
  T typed(const char* key, const Json& value) const;
  template <class T>
  T scalar(const char* key, std::optional<T> fallback) const;
  template <class T>
  std::vector<T> list(const char* key, std::vector<T> fallback) const;

  std::shared_ptr<const Json> object_;
  std::string origin_;  // The file or flag.
  std::string prefix_;  // The keys that lead to this object, each with a dot.
};

}  // namespace foveal
