#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/types.h"

namespace foveal {

/// A place in a request's JSON, which must outlive it. Null counts as absent. Reading a value that
/// is absent or of another type throws a RequestError that names the place.
class Field {
 public:
  /// `path` is empty for the root of a request.
  Field(const Json& value, std::string path) : Field(&value, std::move(path)) {}

  explicit operator bool() const { return value_ != nullptr; }
  const std::string& path() const { return path_; }
  const Json* json() const { return value_; }

  bool is_boolean() const;
  bool is_text() const;
  bool is_number() const;
  bool is_list() const;
  bool is_object() const;

  /// Whether the value equals the one written as `json_text`.
  bool equals(std::string_view json_text) const;

  bool boolean() const;
  int integer() const;
  int64_t wide_integer() const;
  float number() const;
  double wide_number() const;
  std::string_view text() const;
  std::vector<TokenId> token_ids() const;

  bool boolean_or(bool fallback) const { return value_ ? boolean() : fallback; }
  int integer_or(int fallback) const { return value_ ? integer() : fallback; }
  float number_or(float fallback) const { return value_ ? number() : fallback; }

  std::optional<bool> optional_boolean() const;
  std::optional<std::string_view> optional_text() const;
  /// The integer, which must be at least `least`; nothing if the field is absent.
  std::optional<int> at_least(int least) const;
  std::string_view one_of(std::initializer_list<std::string_view> choices) const;

  /// The value as JSON text.
  std::string dump() const;

  /// The length of a list.
  size_t size() const;
  Field item(size_t index) const;

  /// A member of an object. An absent object has only absent members.
  Field operator[](std::string_view key) const;
  std::vector<std::pair<std::string_view, Field>> members() const;

  /// The object, or null if it is absent.
  const Json* object() const;

  /// The error for a value that is not `expected`, such as "a string or a list".
  RequestError mismatch(std::string_view expected) const;

 private:
  Field(const Json* value, std::string path);

  const Json* value_;
  std::string path_;
};

/// The path of member `key` under `parent`, with a long key cut short.
std::string member_path(std::string_view parent, std::string_view key);

/// `error` under the name `field`, in place of the field that it names.
RequestError with_field(const RequestError& error, std::string field);

/// The error for a setting that vLLM has and foveal does not.
RequestError not_supported(std::string field, std::string_view what);

}  // namespace foveal
