// What Jinja calls tests: the names that may follow `is`.

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace foveal::jinja {
namespace {

using Type = Value::Type;
using enum Operator;

Value other_in(const Arguments& arguments) { return Parameters(arguments, {"other"}, 1)[0]; }

template <Type... kTypes>
Value has_type(Value value, const Arguments&) {
  return Value::boolean((value.is(kTypes) || ...));
}

template <Operator kOperator>
Value compare(Value value, const Arguments& arguments) {
  return apply(kOperator, value, other_in(arguments));
}

template <bool kWanted>
Value is_boolean(Value value, const Arguments&) {
  return Value::boolean(value.is(Type::kBool) && value.truthy() == kWanted);
}

Value leaves_remainder(Value value, Value divisor, int remainder) {
  return apply(kEqual, apply(kModulo, value, divisor), Value::integer(remainder));
}

Value same_as(Value value, const Arguments& arguments) {
  const Value other = other_in(arguments);
  if (value.type() != other.type()) return Value::boolean(false);
  if (value.is_dict()) return Value::boolean(&value.as_dict() == &other.as_dict());
  const bool apart = value.has_items() && value.as_items().data() != other.as_items().data();
  return Value::boolean(!apart && equal(value, other));
}

constexpr NamedBuiltin kTests[] = {
    {"defined", [](Value value, const Arguments&) { return Value::boolean(value.is_defined()); }},
    {"undefined", has_type<Type::kUndefined>},
    {"none", has_type<Type::kNone>},
    {"string", has_type<Type::kString, Type::kMarkup>},
    {"mapping", has_type<Type::kDict>},
    {"boolean", has_type<Type::kBool>},
    {"integer", has_type<Type::kInt, Type::kLargeInt>},
    {"float", has_type<Type::kFloat>},
    {"number", has_type<Type::kBool, Type::kInt, Type::kLargeInt, Type::kFloat>},
    {"escaped", has_type<Type::kMarkup>},
    {"sequence", has_type<Type::kString, Type::kMarkup, Type::kList, Type::kTuple, Type::kDict,
                          Type::kUndefined>},
    {"iterable", [](Value value, const Arguments&) { return Value::boolean(is_iterable(value)); }},
    {"callable",
     [](Value value, const Arguments&) {
       return Value::boolean(value.object() ? value.object()->callable() : !value.is_defined());
     }},
    {"true", is_boolean<true>},
    {"false", is_boolean<false>},
    {"sameas", same_as},
    {"in", compare<kIn>},
    {"==", compare<kEqual>},
    {"eq", compare<kEqual>},
    {"equalto", compare<kEqual>},
    {"!=", compare<kNotEqual>},
    {"ne", compare<kNotEqual>},
    {"<", compare<kLess>},
    {"lt", compare<kLess>},
    {"lessthan", compare<kLess>},
    {"<=", compare<kLessOrEqual>},
    {"le", compare<kLessOrEqual>},
    {">", compare<kGreater>},
    {"gt", compare<kGreater>},
    {"greaterthan", compare<kGreater>},
    {">=", compare<kGreaterOrEqual>},
    {"ge", compare<kGreaterOrEqual>},
    {"odd",
     [](Value value, const Arguments&) { return leaves_remainder(value, Value::integer(2), 1); }},
    {"even",
     [](Value value, const Arguments&) { return leaves_remainder(value, Value::integer(2), 0); }},
    {"divisibleby",
     [](Value value, const Arguments& arguments) {
       return leaves_remainder(value, other_in(arguments), 0);
     }},
    {"lower",
     [](Value value, const Arguments&) {
       return find_string_method("islower")(Value::borrow(str(value)), {});
     }},
    {"upper",
     [](Value value, const Arguments&) {
       return find_string_method("isupper")(Value::borrow(str(value)), {});
     }},
    {"filter",
     [](Value value, const Arguments&) { return Value::boolean(find_filter(str(value))); }},
    {"test", [](Value value, const Arguments&) { return Value::boolean(find_test(str(value))); }},
};

}  // namespace

Builtin find_test(std::string_view name) { return find_in(kTests, name); }

}  // namespace foveal::jinja
