#pragma once

#include <string_view>

#include "text/jinja/value.h"

// Python's operators, as Jinja's sandbox applies them.
namespace foveal::jinja {

enum class Operator {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

Value apply(Operator operation, Value left, Value right);
Value negate(Value number);
bool less(Value left, Value right);
Value truncate_to_int(Value number);

bool is_iterable(Value value);
/// What a `for` loop would visit. It uses up a generator.
Items iterate(Value value);
size_t length(Value value);

/// `value.name`: a method or attribute if there is one, otherwise an item, otherwise undefined.
Value attribute_of(Value value, std::string_view name);
/// `value[key]`: the same, but an item comes first.
Value item_of(Value value, Value key);
/// `value[start:stop:step]`, with None for what is left out.
Value slice_of(Value value, Value start, Value stop, Value step);

}  // namespace foveal::jinja
