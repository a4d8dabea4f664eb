#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/types.h"

namespace foveal {

/// Appends compact JSON to a string, without building a tree. It places the commas.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(&out) {}

  JsonWriter& begin_object() { return open('{'); }
  JsonWriter& end_object() { return close('}'); }
  JsonWriter& begin_list() { return open('['); }
  JsonWriter& end_list() { return close(']'); }
  JsonWriter& key(std::string_view name);

  /// Bytes that are not UTF-8 become U+FFFD.
  JsonWriter& text(std::string_view value);
  JsonWriter& integer(int64_t value);
  /// `value` is finite.
  JsonWriter& number(float value);
  JsonWriter& boolean(bool value) { return raw(value ? "true" : "false"); }
  JsonWriter& null() { return raw("null"); }
  JsonWriter& token_ids(std::span<const TokenId> ids);

  /// A value, or members of an object, already written as JSON.
  JsonWriter& raw(std::string_view json);

 private:
  JsonWriter& open(char bracket);
  JsonWriter& close(char bracket);

  std::string* out_;
  bool needs_comma_ = false;
};

}  // namespace foveal
