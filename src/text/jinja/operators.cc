#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/utf8.h"
#include "text/jinja/arena.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/formatting.h"
#include "text/jinja/printing.h"
#include "text/jinja/text_builder.h"
#include "text/jinja/unicode.h"

namespace foveal::jinja {
namespace {

using Type = Value::Type;
using enum Operator;

[[noreturn]] void fail_operands(std::string_view verb, Value left, Value right) {
  for (const Value operand : {left, right}) {
    if (!operand.is_defined()) operand.fail_expecting("an operand");
  }
  throw TemplateError("cannot {} {} and {}", verb, left.type_name(), right.type_name());
}

Value checked(__int128 value) {
  if (value < INT64_MIN || value > INT64_MAX) {
    throw TemplateError("integers of more than 64 bits are not supported");
  }
  return Value::integer(static_cast<int64_t>(value));
}

Value integer_power(__int128 base, int64_t exponent) {
  // Past 64, only 0, 1 and -1 stay in range, and for them only the parity matters.
  if (exponent > 64) exponent = 64 + exponent % 2;
  Value power = Value::integer(1);
  for (int64_t i = 0; i < exponent; ++i) power = checked(base * power.as_int());
  return power;
}

Value arithmetic(Operator operation, Value left, Value right) {
  if (!left.is_number() || !right.is_number()) fail_operands("do arithmetic on", left, right);
  const bool divides = operation == kDivide || operation == kFloorDivide || operation == kModulo;
  if (divides && !right.truthy()) throw TemplateError("division by zero");

  if (left.is_integral() && right.is_integral()) {
    const __int128 a = left.as_int();
    const int64_t b = right.as_int();
    if (operation == kAdd) return checked(a + b);
    if (operation == kSubtract) return checked(a - b);
    if (operation == kMultiply) return checked(a * b);
    if (operation == kModulo) return checked((a % b + b) % b);
    if (operation == kFloorDivide) return checked((a - (a % b + b) % b) / b);
    if (operation == kPower && b >= 0) return integer_power(a, b);
  }
  const double a = left.as_float();
  const double b = right.as_float();
  if (operation == kAdd) return Value::real(a + b);
  if (operation == kSubtract) return Value::real(a - b);
  if (operation == kMultiply) return Value::real(a * b);
  if (operation == kDivide) return Value::real(a / b);
  if (operation == kPower) return Value::real(std::pow(a, b));
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return Value::real(operation == kModulo ? std::copysign(rest, b) : std::round((a - rest) / b));
}

Value join_strings(std::string_view left, std::string_view right, Type type) {
  if (left.empty() || right.empty()) return Value::borrow(left.empty() ? right : left, type);
  const size_t size = left.size() + right.size();
  check_text_size(size);
  const std::byte* joined =
      Arena::current().join(std::as_bytes(std::span(left)), std::as_bytes(std::span(right)));
  const std::string_view text(reinterpret_cast<const char*>(joined), size);
  if (text.data() != left.data()) record_copy(text.substr(0, left.size()), left);
  record_copy(text.substr(left.size()), right);
  return Value::borrow(text, type);
}

Value add(Value left, Value right) {
  if (left.is_number() && right.is_number()) return arithmetic(kAdd, left, right);
  if (left.is_string() && right.is_string()) {
    if (left.is(Type::kMarkup) || right.is(Type::kMarkup)) {
      return join_strings(escape(left).as_string(), escape(right).as_string(), Type::kMarkup);
    }
    return join_strings(left.as_string(), right.as_string(), Type::kString);
  }
  if (!left.is_list_or_tuple() || left.type() != right.type()) fail_operands("add", left, right);
  const std::byte* joined =
      Arena::current().join(std::as_bytes(left.as_items()), std::as_bytes(right.as_items()));
  return Value::borrow(Items(reinterpret_cast<const Value*>(joined), length(left) + length(right)),
                       left.type());
}

Value multiply(Value left, Value right) {
  if (left.is_integral() && !right.is_number()) std::swap(left, right);
  if (!left.is_string() && !left.is_list_or_tuple()) return arithmetic(kMultiply, left, right);
  Value repeated = slice_of(left, Value::none(), Value::integer(0), Value::none());
  for (int64_t count = right.as_int(); count > 0; count /= 2) {
    if (count % 2 == 1) repeated = add(repeated, left);
    if (count > 1) left = add(left, left);
  }
  return repeated;
}

bool contains(Value container, Value item) {
  if (container.is_dict()) return container.as_dict().find(item) != nullptr;
  if (container.is_string()) {
    spend_bytes(container.as_string().size());
    return find_text(container.as_string(), item.as_string()) != std::string_view::npos;
  }
  return std::ranges::any_of(iterate(container), [&](Value other) {
    spend(1);
    return equal(item, other);
  });
}

// The byte at which the character `index` starts, counted from the end if negative. Only the
// characters passed over are read. Empty if the text is too short.
std::optional<size_t> offset_of(std::string_view text, int64_t index) {
  std::string_view rest = text;
  const bool backwards = index < 0;
  for (; index != 0 && !rest.empty(); index += backwards ? 1 : -1) {
    rest = backwards ? rest.substr(0, rest.size() - last_character(rest).size())
                     : rest.substr(first_character(rest).size());
  }
  spend((text.size() - rest.size()) / 4);
  if (index != 0) return std::nullopt;
  return backwards ? rest.size() : text.size() - rest.size();
}

Value substring(Value value, Value start, Value stop) {
  const std::string_view text = value.as_string();
  const auto bound = [&](Value index, size_t left_out) {
    if (index.is_none()) return left_out;
    return offset_of(text, index.as_int()).value_or(index.as_int() < 0 ? 0 : text.size());
  };
  const size_t begin = bound(start, 0);
  const size_t end = std::max(begin, bound(stop, text.size()));
  return Value::borrow(text.substr(begin, end - begin), value.type());
}

Items slice_items(Items items, Value start, Value stop, int64_t step) {
  const auto size = static_cast<int64_t>(items.size());
  const int64_t lowest = step < 0 ? -1 : 0;
  const int64_t highest = size + lowest;
  const auto bound = [&](Value index, int64_t left_out) {
    if (index.is_none()) return left_out;
    return std::clamp(index.as_int() + (index.as_int() < 0 ? size : 0), lowest, highest);
  };
  const int64_t begin = bound(start, step < 0 ? highest : lowest);
  const int64_t end = bound(stop, step < 0 ? lowest : highest);
  if (step < 0 ? begin <= end : begin >= end) return {};
  const int64_t count = (end - begin + (step < 0 ? 1 : -1)) / step + 1;
  if (step == 1) return items.subspan(begin, count);
  const std::span<Value> picked = create_array<Value>(count);
  for (int64_t i = 0; i < count; ++i) picked[i] = items[begin + i * step];
  return picked;
}

std::optional<Value> find_item(Value value, Value key) {
  if (value.is_dict() && !key.is(Type::kList) && !key.is_dict()) {
    if (const Value* found = value.as_dict().find(key)) return *found;
  } else if (value.is_list_or_tuple() && key.is_integral()) {
    const Items items = value.as_items();
    const size_t index = key.as_int() + (key.as_int() < 0 ? items.size() : 0);
    if (index < items.size()) return items[index];
  } else if (value.is_string() && key.is_integral()) {
    const std::string_view text = value.as_string();
    const size_t offset = offset_of(text, key.as_int()).value_or(text.size());
    if (offset < text.size()) return Value::borrow(first_character(text.substr(offset)));
  }
  return std::nullopt;
}

}  // namespace

Value apply(Operator operation, Value left, Value right) {
  switch (operation) {
    case kAdd:
      return add(left, right);
    case kMultiply:
      return multiply(left, right);
    case kConcatenate:
      return join_strings(str(left), str(right), Type::kString);
    case kEqual:
    case kNotEqual:
      return Value::boolean(equal(left, right) == (operation == kEqual));
    case kLess:
    case kLessOrEqual:
      return Value::boolean(less(left, right) || (operation != kLess && equal(left, right)));
    case kGreater:
    case kGreaterOrEqual:
      return apply(operation == kGreater ? kLess : kLessOrEqual, right, left);
    case kIn:
    case kNotIn:
      return Value::boolean(contains(right, left) == (operation == kIn));
    default:
      if (operation == kModulo && left.is_string()) {
        return format_with_percent(left.as_string(), right);
      }
      return arithmetic(operation, left, right);
  }
}

Value negate(Value number) { return arithmetic(kMultiply, number, Value::integer(-1)); }

bool less(Value left, Value right) {
  const Nesting nesting;
  if (left.is_integral() && right.is_integral()) return left.as_int() < right.as_int();
  if (left.is_number() && right.is_number()) return left.as_float() < right.as_float();
  if (left.is_string() && right.is_string()) {
    spend_bytes(std::min(left.as_string().size(), right.as_string().size()));
    return left.as_string() < right.as_string();
  }
  if (!left.is_list_or_tuple() || left.type() != right.type()) fail_operands("order", left, right);
  const Items a = left.as_items();
  const Items b = right.as_items();
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    spend(1);
    if (!equal(a[i], b[i])) return less(a[i], b[i]);
  }
  return a.size() < b.size();
}

Value truncate_to_int(Value number) {
  if (number.is_integral()) return Value::integer(number.as_int());
  if (!(std::abs(number.as_float()) < 0x1p63)) number.fail_expecting("a number below 2^63");
  return Value::integer(static_cast<int64_t>(number.as_float()));
}

bool is_iterable(Value value) {
  return value.has_items() || value.is_string() || value.is_dict() || !value.is_defined() ||
         Generator::in(value);
}

Items iterate(Value value) {
  if (!is_iterable(value)) value.fail_expecting("something to loop over");
  if (value.has_items()) return value.as_items();
  if (Generator* generator = Generator::in(value)) return generator->take(SIZE_MAX);
  const std::span<Value> items = create_array<Value>(length(value));
  if (value.is_dict()) {
    std::ranges::transform(value.as_dict().entries(), items.begin(), &Dict::Entry::key);
  } else {
    std::string_view text = str(value);
    for (Value& item : items) {
      item = Value::borrow(first_character(text));
      text.remove_prefix(item.as_string().size());
    }
  }
  return items;
}

size_t length(Value value) {
  if (value.has_items()) return value.as_items().size();
  if (value.is_dict()) return value.as_dict().entries().size();
  if (!value.is_defined()) return 0;
  if (!value.is_string()) value.fail_expecting("something with a length");
  spend_bytes(value.as_string().size());
  return utf8::count_characters(value.as_string());
}

Value attribute_of(Value value, std::string_view name) {
  if (!value.is_defined()) value.fail_expecting("something with attributes");
  if (Object* object = value.object()) return object->attribute(name);
  if (const std::optional<Value> method = method_of(value, name)) return *method;
  return find_item(value, Value::borrow(name)).value_or(Value::undefined(name));
}

Value item_of(Value value, Value key) {
  if (!value.is_defined()) value.fail_expecting("something with items");
  if (const std::optional<Value> item = find_item(value, key)) return *item;
  if (key.is_string()) return attribute_of(value, key.as_string());
  return key.is_integral() ? Value::copy(fmt::format("item {}", key.as_int()), Type::kUndefined)
                           : Value();
}

Value slice_of(Value value, Value start, Value stop, Value step) {
  if (!value.is_string() && !value.is_list_or_tuple()) value.fail_expecting("a list or a string");
  const int64_t stride = step.is_none() ? 1 : step.as_int();
  if (stride == 0) throw TemplateError("the step of a slice cannot be zero");
  if (value.is_string() && stride == 1) return substring(value, start, stop);
  const Items items = slice_items(iterate(value), start, stop, stride);
  return value.is_string() ? join(items, "") : Value::borrow(items, value.type());
}

}  // namespace foveal::jinja
