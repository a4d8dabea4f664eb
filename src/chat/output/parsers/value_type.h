#pragma once

#include <string>
#include <string_view>

#include "chat/output/parsers/parameter_schema.h"

namespace foveal {

/// Types the values of one parameter by its schema, for formats that write them as bare text.
class ValueType {
 public:
  /// Of a parameter that is not declared: a string.
  ValueType() = default;
  /// `parameters` is the tool's schema, and must outlive it.
  ValueType(const Json& parameters, std::string key);

  bool is_declared() const { return parameters_ != nullptr; }

  /// Whether a value that starts with `start` is a string with just that start, whatever follows.
  bool is_surely_text(std::string_view start) const;

  /// `value` as JSON, in a reading that fits the schema if there is one. A number keeps its
  /// spelling. A value that fits no reading is passed on for the caller to judge.
  std::string to_json(std::string_view value) const;

  /// The start of the JSON for a value that was cut short.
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
