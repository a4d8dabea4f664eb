#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace foveal::jinja {

class Dict;
class Object;
class Value;
using Items = std::span<const Value>;

/// A Python value. It points into the current Arena, the template or the variables, and owns
/// nothing. Accessors throw TemplateError for a value of the wrong type.
class Value {
 public:
  enum class Type : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInt,
    kLargeInt,  // From 2^63 to 2^64, as JSON schemas have. It can only be printed.
    kFloat,
    kString,
    kMarkup,  // A string marked `safe`: it escapes what is added to it.
    kList,
    kTuple,
    kView,  // What a dict's `keys`, `values` and `items` return.
    kDict,
    kObject,
  };

  /// Undefined, and nameless.
  Value() = default;

  static Value undefined(std::string_view name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(int64_t value);
  static Value real(double value);
  /// Refers to `text`, which must outlive the rendering.
  static Value borrow(std::string_view text, Type type = Type::kString);
  static Value copy(std::string_view text, Type type = Type::kString);
  static Value borrow(Items items, Type type = Type::kList);
  static Value copy(Items items, Type type = Type::kList);
  static Value of(const Dict& dict);
  static Value of(Object& object);
  /// Its strings refer to those of `json`.
  static Value from_json(const Json& json);

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_defined() const { return !is(Type::kUndefined); }
  bool is_none() const { return is(Type::kNone); }
  bool is_integral() const { return is(Type::kInt) || is(Type::kBool); }
  bool is_number() const { return is_integral() || is(Type::kFloat) || is(Type::kLargeInt); }
  bool is_string() const { return is(Type::kString) || is(Type::kMarkup); }
  bool is_list_or_tuple() const { return is(Type::kList) || is(Type::kTuple); }
  bool has_items() const { return is_list_or_tuple() || is(Type::kView); }
  bool is_dict() const { return is(Type::kDict); }

  /// Python's name for the type.
  std::string_view type_name() const;
  bool truthy() const;

  int64_t as_int() const;
  uint64_t as_large_int() const { return static_cast<uint64_t>(integer_); }
  double as_float() const;
  std::string_view as_string() const;
  Items as_items() const;
  const Dict& as_dict() const;
  /// Null for any other type.
  Object* object() const { return is(Type::kObject) ? object_ : nullptr; }

  /// Throws "expected <what>, not ...", or names the variable if this is undefined.
  [[noreturn]] void fail_expecting(std::string_view what) const;

 private:
  Value(Type type, size_t size) : type_(type), size_(static_cast<uint32_t>(size)) {}

  Type type_ = Type::kUndefined;
  uint32_t size_ = 0;
  union {
    const char* text_ = nullptr;
    int64_t integer_;
    double real_;
    const Value* items_;
    const Dict* dict_;
    Object* object_;
  };
};

/// Python's `==`.
bool equal(Value left, Value right);

/// A hash table that keeps the order of insertion. It lives in the Arena and cannot grow.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  explicit Dict(size_t capacity);

  void set(Value key, Value value);
  const Value* find(Value key) const;
  std::span<const Entry> entries() const { return entries_.first(size_); }

 private:
  uint32_t& slot_of(Value key) const;

  std::span<Entry> entries_;
  std::span<uint32_t> slots_;  // One more than an index into `entries_`; 0 is free.
  size_t size_ = 0;
};

/// The arguments of a call.
struct Arguments {
  struct Keyword {
    std::string_view name;
    Value value;
  };

  std::vector<Value> positional;
  std::vector<Keyword> keywords;
};

/// Arguments matched to the parameters of a built-in function, the first `required` of which must
/// be given.
class Parameters {
 public:
  Parameters(const Arguments& arguments, std::initializer_list<std::string_view> names,
             size_t required = 0);

  /// `fallback` if the argument was left out.
  Value get(size_t index, Value fallback = Value::none()) const {
    return values_[index].value_or(fallback);
  }
  Value operator[](size_t index) const { return get(index); }
  int64_t integer(size_t index, int64_t fallback) const;
  /// Empty if the argument was left out or is None.
  std::optional<std::string_view> text(size_t index) const;

 private:
  std::vector<std::optional<Value>> values_;
};

/// Anything that is not plain data: a macro, a namespace, a loop. It lives in the Arena.
class Object {
 public:
  virtual std::string_view type_name() const = 0;
  virtual Value attribute(std::string_view name) { return Value::undefined(name); }
  virtual bool callable() const { return false; }
  virtual Value call(const Arguments& arguments);

 protected:
  ~Object() = default;
};

/// What `select`, `map` and their kin return. As in Python it is always true, has no length, and
/// yields each item once.
class Generator final : public Object {
 public:
  static Value over(Items items);
  static Generator* in(Value value) { return dynamic_cast<Generator*>(value.object()); }

  explicit Generator(Items items) : items_(items) {}
  std::string_view type_name() const override { return "generator"; }
  Items take(size_t at_most);

 private:
  Items items_;
};

}  // namespace foveal::jinja
