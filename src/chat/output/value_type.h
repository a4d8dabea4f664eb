#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "chat/field.h"

namespace foveal {

/// What a parameter's schema allows, for formats that write every value as bare text.
struct ValueType {
  bool text = false;
  bool word = false;  // A string of a set form, such as one of an enum: no space surrounds it.
  bool number = false;
  bool boolean = false;
  bool null = false;
  bool list = false;
  bool object = false;

  /// Whether a value that starts with `start` is a string with just that start, whatever follows.
  bool is_surely_text(std::string_view start) const;

  /// `value` as JSON. One that fits no allowed type is passed on for the caller to judge.
  std::string to_json(std::string_view value) const;
};

/// Reads a tool's `parameters`, which must outlive it. It passes over what it cannot read, and
/// reads what a reference leads to only once.
class SchemaReader {
 public:
  explicit SchemaReader(Field root) : root_(std::move(root)) {}

  /// The schema of each parameter, as an object; absent if there is none.
  Field properties() const;

  ValueType type_of(const Field& schema);

 private:
  Field target_of(const Field& reference) const;
  ValueType type_referred_to(const Field& reference, int depth);
  void add_types(const Field& schema, int depth, ValueType& type);

  Field root_;
  std::map<std::string_view, ValueType> referred_;
};

}  // namespace foveal
