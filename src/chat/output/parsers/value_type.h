#pragma once

#include <string>
#include <string_view>

#include "chat/output/parsers/parameter_schema.h"

namespace foveal {

/// Converts a parameter's values to JSON by its schema, for formats that write them as bare text.
class ValueType {
 public:
  /// The type of an undeclared parameter: a string.
  ValueType() = default;
  /// `parameters` is the tool's schema, and must outlive it.
  ValueType(const Json& parameters, std::string key);

  bool is_declared() const { return parameters_ != nullptr; }

  /// Whether every value that begins with `start` is a string, so that it can be streamed as one.
  bool is_surely_text(std::string_view start) const;

  /// Returns `value` as JSON, read as a type that fits the schema. A number keeps its spelling. A
  /// value that fits no type is still passed on, for the client to judge.
  std::string to_json(std::string_view value) const;

  /// Returns the unfinished JSON for a value that was cut short.
  std::string to_cut_json(std::string_view start) const;

 private:
  bool allows_string(std::string_view text) const;
  bool allows_json(std::string_view json) const;
  std::string misfit_to_json(std::string_view value) const;

  const Json* parameters_ = nullptr;
  std::string key_;
  ValueKinds kinds_ = value_kind::kString;
};

}  // namespace foveal
