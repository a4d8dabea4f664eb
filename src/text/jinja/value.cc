#include "text/jinja/value.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <nlohmann/json.hpp>

#include "text/jinja/arena.h"
#include "text/jinja/error.h"

namespace foveal::jinja {
namespace {

using Type = Value::Type;

size_t hash_of(Value key) {
  if (key.is_string()) {
    spend_bytes(key.as_string().size());
    return std::hash<std::string_view>()(key.as_string());
  }
  if (key.is_number()) return std::hash<double>()(key.as_float());
  if (key.is(Type::kList) || key.is_dict()) key.fail_expecting("a hashable key");
  return 0;
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.entries().size() == right.entries().size() &&
         std::ranges::all_of(left.entries(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.key);
           return other && equal(entry.value, *other);
         });
}

}  // namespace

Value Value::undefined(std::string_view name) { return borrow(name, Type::kUndefined); }
Value Value::none() { return {Type::kNone, 0}; }

Value Value::boolean(bool value) {
  Value result = integer(value);
  result.type_ = Type::kBool;
  return result;
}

Value Value::integer(int64_t value) {
  Value result(Type::kInt, 0);
  result.integer_ = value;
  return result;
}

Value Value::real(double value) {
  Value result(Type::kFloat, 0);
  result.real_ = value;
  return result;
}

Value Value::borrow(std::string_view text, Type type) {
  check_text_size(text.size());
  Value result(type, text.size());
  result.text_ = text.data();
  return result;
}

Value Value::copy(std::string_view text, Type type) {
  auto* bytes = static_cast<char*>(Arena::current().allocate(text.size()));
  std::ranges::copy(text, bytes);
  return borrow(std::string_view(bytes, text.size()), type);
}

Value Value::borrow(Items items, Type type) {
  Value result(type, items.size());
  result.items_ = items.data();
  return result;
}

Value Value::copy(Items items, Type type) {
  const std::span<Value> copied = create_array<Value>(items.size());
  std::ranges::copy(items, copied.begin());
  return borrow(copied, type);
}

Value Value::of(const Dict& dict) {
  Value result(Type::kDict, 0);
  result.dict_ = &dict;
  return result;
}

Value Value::of(Object& object) {
  Value result(Type::kObject, 0);
  result.object_ = &object;
  return result;
}

Value Value::from_json(const Json& json) {
  const Nesting nesting;
  if (json.is_string()) return borrow(json.get_ref<const std::string&>());
  if (json.is_boolean()) return boolean(json.get<bool>());
  if (json.is_number_float()) return real(json.get<double>());
  if (json.is_number()) {
    Value number = integer(json.get<int64_t>());
    if (json.is_number_unsigned() && number.integer_ < 0) number.type_ = Type::kLargeInt;
    return number;
  }
  if (json.is_array()) {
    const std::span<Value> items = create_array<Value>(json.size());
    for (size_t i = 0; i < items.size(); ++i) items[i] = from_json(json[i]);
    return borrow(items);
  }
  if (json.is_object()) {
    Dict& dict = create<Dict>(json.size());
    for (auto entry = json.begin(); entry != json.end(); ++entry) {
      dict.set(borrow(entry.key()), from_json(entry.value()));
    }
    return of(dict);
  }
  return none();
}

std::string_view Value::type_name() const {
  static constexpr std::string_view kNames[] = {"Undefined", "NoneType", "bool",      "int",
                                                "int",       "float",    "str",       "Markup",
                                                "list",      "tuple",    "dict view", "dict"};
  return is(Type::kObject) ? object_->type_name() : kNames[static_cast<int>(type_)];
}

bool Value::truthy() const {
  if (is_number()) return as_float() != 0;
  if (is_string() || has_items()) return size_ > 0;
  if (is_dict()) return !dict_->entries().empty();
  return is(Type::kObject);
}

int64_t Value::as_int() const {
  if (!is_integral()) fail_expecting(is(Type::kLargeInt) ? "a number below 2^63" : "an integer");
  return integer_;
}

double Value::as_float() const {
  if (!is_number()) fail_expecting("a number");
  if (is(Type::kLargeInt)) return static_cast<double>(as_large_int());
  return is(Type::kFloat) ? real_ : static_cast<double>(integer_);
}

std::string_view Value::as_string() const {
  if (!is_string()) fail_expecting("a string");
  return {text_, size_};
}

Items Value::as_items() const {
  if (!has_items()) fail_expecting("a list");
  return {items_, size_};
}

const Dict& Value::as_dict() const {
  if (!is_dict()) fail_expecting("a dict");
  return *dict_;
}

void Value::fail_expecting(std::string_view what) const {
  if (is_defined()) throw TemplateError("expected {}, not {}", what, type_name());
  if (size_ == 0) throw TemplateError("expected {}, not an undefined value", what);
  throw TemplateError("'{}' is undefined", std::string_view(text_, size_));
}

bool equal(Value left, Value right) {
  if (left.is_string() && right.is_string()) {
    if (left.as_string().size() == right.as_string().size()) spend_bytes(left.as_string().size());
    return left.as_string() == right.as_string();
  }
  if (left.is_integral() && right.is_integral()) return left.as_int() == right.as_int();
  if (left.is_number() && right.is_number()) return left.as_float() == right.as_float();
  if (left.type() != right.type()) return false;
  const Nesting nesting;
  if (left.is_dict()) return equal_dicts(left.as_dict(), right.as_dict());
  if (!left.has_items()) return left.object() == right.object();
  return std::ranges::equal(left.as_items(), right.as_items(), [](Value first, Value second) {
    spend(1);
    return equal(first, second);
  });
}

Dict::Dict(size_t capacity)
    : entries_(create_array<Entry>(capacity)),
      slots_(create_array<uint32_t>(std::bit_ceil(2 * capacity))) {}

uint32_t& Dict::slot_of(Value key) const {
  for (size_t probe = hash_of(key);; ++probe) {
    uint32_t& slot = slots_[probe & (slots_.size() - 1)];
    if (slot == 0 || equal(entries_[slot - 1].key, key)) return slot;
    spend(1);
  }
}

void Dict::set(Value key, Value value) {
  uint32_t& slot = slot_of(key);
  if (slot == 0) {
    FOVEAL_CHECK(size_ < entries_.size());
    entries_[size_].key = key;
    slot = static_cast<uint32_t>(++size_);
  }
  entries_[slot - 1].value = value;
}

const Value* Dict::find(Value key) const {
  const uint32_t slot = slot_of(key);
  return slot == 0 ? nullptr : &entries_[slot - 1].value;
}

Parameters::Parameters(const Arguments& arguments, std::initializer_list<std::string_view> names,
                       size_t required)
    : values_(names.size()) {
  if (arguments.positional.size() > names.size()) {
    throw TemplateError("expected at most {} arguments, not {}", names.size(),
                        arguments.positional.size());
  }
  std::ranges::copy(arguments.positional, values_.begin());
  for (const auto& [name, value] : arguments.keywords) {
    const size_t index = std::ranges::find(names, name) - names.begin();
    if (index == names.size() || values_[index]) {
      throw TemplateError("unexpected argument '{}'", name);
    }
    values_[index] = value;
  }
  for (size_t i = 0; i < required; ++i) {
    if (!values_[i]) throw TemplateError("the argument '{}' is missing", names.begin()[i]);
  }
}

int64_t Parameters::integer(size_t index, int64_t fallback) const {
  return get(index).is_none() ? fallback : get(index).as_int();
}

std::optional<std::string_view> Parameters::text(size_t index) const {
  if (get(index).is_none()) return std::nullopt;
  return get(index).as_string();
}

Value Object::call(const Arguments&) { Value::of(*this).fail_expecting("something to call"); }

Value Generator::over(Items items) {
  return Value::of(create<Generator>(Value::copy(items).as_items()));
}

Items Generator::take(size_t at_most) {
  const Items taken = items_.first(std::min(at_most, items_.size()));
  items_ = items_.subspan(taken.size());
  return taken;
}

}  // namespace foveal::jinja
