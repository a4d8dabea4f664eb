// The global functions, and the methods of lists and dicts.

#include <array>
#include <chrono>
#include <ctime>

#include "text/jinja/arena.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace foveal::jinja {
namespace {

using Type = Value::Type;

constexpr int64_t kMaxRange = 100'000;  // The sandbox's own limit.

class BoundFunction final : public Object {
 public:
  BoundFunction(Builtin function, Value subject) : function_(function), subject_(subject) {}
  std::string_view type_name() const override { return "function"; }
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override { return function_(subject_, arguments); }

 private:
  Builtin function_;
  Value subject_;
};

class Namespace final : public Object {
 public:
  std::string_view type_name() const override { return "Namespace"; }

  Value attribute(std::string_view name) override {
    const Member* member = name.starts_with('_') ? nullptr : find(name);
    return member ? member->value : Value::undefined(name);
  }

  void set(std::string_view name, Value value) {
    if (Member* member = find(name)) {
      member->value = value;
    } else {
      members_ = &create<Member>(name, value, members_);
    }
  }

 private:
  struct Member {
    std::string_view name;
    Value value;
    Member* next;
  };

  Member* find(std::string_view name) const {
    Member* member = members_;
    for (; member && member->name != name; member = member->next) spend(1);
    return member;
  }

  Member* members_ = nullptr;
};

class Joiner final : public Object {
 public:
  explicit Joiner(Value separator) : separator_(separator) {}
  std::string_view type_name() const override { return "Joiner"; }
  bool callable() const override { return true; }
  Value call(const Arguments&) override {
    return std::exchange(used_, true) ? separator_ : Value::borrow("");
  }

 private:
  Value separator_;
  bool used_ = false;
};

Value make_namespace(Value, const Arguments& arguments) {
  auto& ns = create<Namespace>();
  const Value members = make_dict(arguments);
  for (const auto& [key, value] : members.as_dict().entries()) {
    ns.set(key.as_string(), value);
  }
  return Value::of(ns);
}

Value range(Value, const Arguments& arguments) {
  const Parameters given(arguments, {"start", "stop", "step"}, 1);
  const bool from_zero = arguments.positional.size() == 1;
  const __int128 start = from_zero ? 0 : given[0].as_int();
  const __int128 stop = given[from_zero ? 0 : 1].as_int();
  const int64_t step = given.integer(2, 1);
  if (step == 0) throw TemplateError("the step of a range cannot be zero");
  const __int128 count = (stop - start + step + (step < 0 ? 1 : -1)) / step;
  if (count > kMaxRange) throw TemplateError("a range may hold at most {} numbers", kMaxRange);
  const std::span<Value> items = create_array<Value>(count < 0 ? 0 : static_cast<size_t>(count));
  for (size_t i = 0; i < items.size(); ++i) {
    items[i] = Value::integer(static_cast<int64_t>(start + static_cast<__int128>(i) * step));
  }
  return Value::borrow(items);
}

Value strftime_now(Value, const Arguments& arguments) {
  const auto now = std::chrono::system_clock::now();
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&seconds, &local);

  // Python fills in microseconds itself, and its local time has no zone.
  const std::string_view given = Parameters(arguments, {"format"}, 1)[0].as_string();
  spend(given.size());
  std::string format;
  for (size_t i = 0; i < given.size(); ++i) {
    const std::string_view code = given.substr(i, given[i] == '%' ? 2 : 1);
    i += code.size() - 1;
    if (code == "%f") {
      format +=
          fmt::format("{:06}", now.time_since_epoch() / std::chrono::microseconds(1) % 1000000);
    } else if (code != "%z" && code != "%Z") {
      format += code;
    }
  }
  std::string text(256 + 16 * std::min<size_t>(format.size(), 1 << 16), '\0');
  text.resize(std::strftime(text.data(), text.size(), format.c_str(), &local));
  return Value::copy(text);
}

constexpr NamedBuiltin kGlobals[] = {
    {"namespace", make_namespace},
    {"range", range},
    {"strftime_now", strftime_now},
    {"dict", [](Value, const Arguments& arguments) { return make_dict(arguments); }},
    {"joiner",
     [](Value, const Arguments& arguments) {
       return Value::of(create<Joiner>(Parameters(arguments, {"sep"}).get(0, Value::borrow(", "))));
     }},
    {"raise_exception",
     [](Value, const Arguments& arguments) -> Value {
       throw Raised("{}", str(Parameters(arguments, {"message"}, 1)[0]));
     }},
};

Value dict_values(Value dict, const Arguments&) {
  const std::span<Value> values = create_array<Value>(length(dict));
  std::ranges::transform(dict.as_dict().entries(), values.begin(), &Dict::Entry::value);
  return Value::borrow(values, Type::kView);
}

Value same(Value subject, const Arguments&) { return subject; }

constexpr NamedBuiltin kDictMethods[] = {
    {"copy", same},
    {"values", dict_values},
    {"keys",
     [](Value dict, const Arguments&) { return Value::borrow(iterate(dict), Type::kView); }},
    {"items",
     [](Value dict, const Arguments&) {
       return Value::borrow(pairs_of(dict.as_dict()), Type::kView);
     }},
    {"get",
     [](Value dict, const Arguments& arguments) {
       const Parameters given(arguments, {"key", "default"}, 1);
       const Value* found = dict.as_dict().find(given[0]);
       return found ? *found : given[1];
     }},
};

auto equals_argument(const Arguments& arguments) {
  return [wanted = Parameters(arguments, {"value"}, 1)[0]](Value item) {
    spend(1);
    return equal(item, wanted);
  };
}

constexpr NamedBuiltin kListMethods[] = {
    {"copy", same},
    {"count",
     [](Value list, const Arguments& arguments) {
       return Value::integer(std::ranges::count_if(list.as_items(), equals_argument(arguments)));
     }},
    {"index",
     [](Value list, const Arguments& arguments) {
       const Items items = list.as_items();
       const auto found = std::ranges::find_if(items, equals_argument(arguments));
       if (found == items.end()) throw TemplateError("index() did not find its value in the list");
       return Value::integer(found - items.begin());
     }},
};

bool changes_subject(Value subject, std::string_view name) {
  static constexpr std::string_view kOfDict[] = {"clear", "pop", "popitem", "setdefault", "update"};
  static constexpr std::string_view kOfList[] = {"append", "clear",  "extend",  "insert",
                                                 "pop",    "remove", "reverse", "sort"};
  if (subject.is_dict()) return std::ranges::count(kOfDict, name) > 0;
  return subject.is(Type::kList) && std::ranges::count(kOfList, name) > 0;
}

}  // namespace

Value bind(Builtin function, Value subject) {
  return Value::of(create<BoundFunction>(function, subject));
}

std::optional<Value> method_of(Value subject, std::string_view name) {
  const Builtin method = subject.is_dict()            ? find_in(kDictMethods, name)
                         : subject.is_list_or_tuple() ? find_in(kListMethods, name)
                         : subject.is_string()        ? find_string_method(name)
                                                      : nullptr;
  if (method) return bind(method, subject);
  if (!changes_subject(subject, name)) return std::nullopt;
  return Value::copy(fmt::format("{} (a template may not change a {})", name, subject.type_name()),
                     Type::kUndefined);
}

Value find_global(std::string_view name) {
  const Builtin function = find_in(kGlobals, name);
  return function ? bind(function, {}) : Value::undefined(name);
}

void set_attribute(Value ns, std::string_view name, Value value) {
  auto* target = dynamic_cast<Namespace*>(ns.object());
  if (!target) ns.fail_expecting("a namespace to set an attribute of");
  target->set(name, value);
}

Value make_dict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) throw TemplateError("expected at most one dict to copy");
  Items pairs;
  for (const Value first : arguments.positional) {
    pairs = first.is_dict() ? pairs_of(first.as_dict()) : iterate(first);
  }
  Dict& dict = create<Dict>(pairs.size() + arguments.keywords.size());
  for (const Value pair : pairs) {
    if (length(pair) != 2) pair.fail_expecting("a key and a value");
    const Items parts = iterate(pair);
    dict.set(parts[0], parts[1]);
  }
  for (const auto& [name, value] : arguments.keywords) dict.set(Value::borrow(name), value);
  return Value::of(dict);
}

Items pairs_of(const Dict& dict) {
  const std::span<Value> pairs = create_array<Value>(dict.entries().size());
  std::ranges::transform(dict.entries(), pairs.begin(), [](const Dict::Entry& entry) {
    return Value::copy(std::array{entry.key, entry.value}, Type::kTuple);
  });
  return pairs;
}

}  // namespace foveal::jinja
