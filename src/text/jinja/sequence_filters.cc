#include <array>
#include <charconv>

#include "text/jinja/arena.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/operators.h"

namespace foveal::jinja {
namespace {

using Type = Value::Type;

Items read_items(Value sequence) {
  const Items items = iterate(sequence);
  spend(items.size());
  return items;
}

// Follows a path such as "function.name" or "0". None is the item itself.
Value follow(Value item, Value path) {
  if (!path.is_string()) return path.is_none() ? item : item_of(item, path);
  for (std::string_view rest = path.as_string();;) {
    spend(1);
    const std::string_view name = rest.substr(0, rest.find('.'));
    int64_t index = 0;
    const bool numeric =
        !name.empty() && std::from_chars(name.begin(), name.end(), index).ptr == name.end();
    item = item_of(item, numeric ? Value::integer(index) : Value::borrow(name));
    if (name.size() == rest.size()) return item;
    rest.remove_prefix(name.size() + 1);
  }
}

Value sort_key(Value item, Value path, bool case_sensitive) {
  const Value key = follow(item, path);
  return key.is_string() && !case_sensitive ? find_string_method("lower")(key, {}) : key;
}

// Each item beside its key.
std::vector<Dict::Entry> keyed(Items items, Value path, bool case_sensitive) {
  std::vector<Dict::Entry> entries;
  entries.reserve(items.size());
  for (const Value item : items) entries.push_back({sort_key(item, path, case_sensitive), item});
  return entries;
}

Value sorted(std::vector<Dict::Entry> entries, bool reverse) {
  std::ranges::stable_sort(entries, [&](const Dict::Entry& left, const Dict::Entry& right) {
    return reverse ? less(right.key, left.key) : less(left.key, right.key);
  });
  const std::span<Value> items = create_array<Value>(entries.size());
  std::ranges::transform(entries, items.begin(), &Dict::Entry::value);
  return Value::borrow(items);
}

Value sort(Value sequence, const Arguments& arguments) {
  const Parameters given(arguments, {"reverse", "case_sensitive", "attribute"});
  const Value paths = given[2].is_string()
                          ? find_string_method("split")(given[2], {{Value::borrow(",")}})
                          : Value::copy(std::array{given[2]});
  std::vector<Dict::Entry> entries;
  for (const Value item : read_items(sequence)) {
    std::vector<Value> keys;
    for (const Value path : paths.as_items())
      keys.push_back(sort_key(item, path, given[1].truthy()));
    entries.push_back({Value::copy(keys), item});
  }
  return sorted(std::move(entries), given[0].truthy());
}

Value dictsort(Value dict, const Arguments& arguments) {
  const Parameters given(arguments, {"case_sensitive", "by", "reverse"});
  const std::string_view by = given.text(1).value_or("key");
  if (by != "key" && by != "value") throw TemplateError("dictsort cannot sort by '{}'", by);
  return sorted(keyed(pairs_of(dict.as_dict()), Value::integer(by == "value"), given[0].truthy()),
                given[2].truthy());
}

Value unique(Value sequence, const Arguments& arguments) {
  const Parameters given(arguments, {"case_sensitive", "attribute"});
  const Items items = read_items(sequence);
  Dict seen(items.size());
  std::vector<Value> kept;
  for (const auto& [key, item] : keyed(items, given[1], given[0].truthy())) {
    if (!seen.find(key)) kept.push_back(item);
    seen.set(key, item);
  }
  return Generator::over(kept);
}

template <bool kLargest>
Value extreme(Value sequence, const Arguments& arguments) {
  const Parameters given(arguments, {"case_sensitive", "attribute"});
  const std::vector<Dict::Entry> entries = keyed(read_items(sequence), given[1], given[0].truthy());
  if (entries.empty()) return {};
  return kLargest ? std::ranges::max_element(entries, less, &Dict::Entry::key)->value
                  : std::ranges::min_element(entries, less, &Dict::Entry::key)->value;
}

Value sum(Value sequence, const Arguments& arguments) {
  const Parameters given(arguments, {"attribute", "start"});
  Value total = given.get(1, Value::integer(0));
  for (const Value item : read_items(sequence)) {
    total = apply(Operator::kAdd, total, follow(item, given[0]));
  }
  return total;
}

Value join_filter(Value sequence, const Arguments& arguments) {
  const Parameters given(arguments, {"d", "attribute"});
  std::vector<Value> items;
  for (const Value item : read_items(sequence)) items.push_back(follow(item, given[1]));
  return join(items, given.text(0).value_or(""));
}

// Removes the first argument, which names a filter, a test or an attribute.
Value take_first(Arguments& arguments) {
  if (arguments.positional.empty()) throw TemplateError("the filter's first argument is missing");
  const Value first = arguments.positional.front();
  arguments.positional.erase(arguments.positional.begin());
  return first;
}

Builtin take_builtin(Arguments& arguments, Builtin (*find)(std::string_view), const char* kind) {
  const std::string_view name = take_first(arguments).as_string();
  const Builtin builtin = find(name);
  if (!builtin) throw TemplateError("the {} '{}' is not supported", kind, name);
  return builtin;
}

Value map(Value sequence, const Arguments& arguments) {
  const Nesting nesting;
  if (!sequence.truthy()) return Generator::over({});
  std::vector<Value> mapped;
  if (arguments.positional.empty()) {
    const Parameters given(arguments, {"attribute", "default"}, 1);
    for (const Value item : read_items(sequence)) {
      const Value found = follow(item, given[0]);
      mapped.push_back(found.is_defined() || given[1].is_none() ? found : given[1]);
    }
  } else {
    Arguments rest = arguments;
    const Builtin filter = take_builtin(rest, find_filter, "filter");
    for (const Value item : read_items(sequence)) mapped.push_back(filter(item, rest));
  }
  return Generator::over(mapped);
}

template <bool kKeep, bool kByAttribute>
Value select(Value sequence, const Arguments& arguments) {
  if (!sequence.truthy()) return Generator::over({});
  Arguments rest = arguments;
  const Value path = kByAttribute ? take_first(rest) : Value::none();
  const Builtin test = rest.positional.empty() ? nullptr : take_builtin(rest, find_test, "test");
  std::vector<Value> kept;
  for (const Value item : read_items(sequence)) {
    const Value subject = follow(item, path);
    if ((test ? test(subject, rest) : subject).truthy() == kKeep) kept.push_back(item);
  }
  return Generator::over(kept);
}

Value batch(Value sequence, const Arguments& arguments) {
  const Parameters given(arguments, {"linecount", "fill_with"}, 1);
  if (given[0].as_int() < 1) throw TemplateError("a batch needs room for at least one item");
  const size_t size = given[0].as_int();
  std::vector<Value> batches;
  for (Items items = read_items(sequence); !items.empty();) {
    const Items taken = items.first(std::min(size, items.size()));
    items = items.subspan(taken.size());
    const Value filling =
        apply(Operator::kMultiply, Value::copy(std::array{given[1]}),
              Value::integer(given[1].is_none() ? 0 : static_cast<int64_t>(size - taken.size())));
    batches.push_back(apply(Operator::kAdd, Value::borrow(taken), filling));
  }
  return Generator::over(batches);
}

Value first(Value sequence, const Arguments&) {
  Generator* generator = Generator::in(sequence);
  const Items items = generator ? generator->take(1) : iterate(sequence);
  return items.empty() ? Value::undefined("first item") : items.front();
}

Value last(Value sequence, const Arguments&) {
  if (Generator::in(sequence)) sequence.fail_expecting("a list");
  const Items items = iterate(sequence);
  return items.empty() ? Value::undefined("last item") : items.back();
}

Value reverse(Value sequence, const Arguments&) {
  const Value reversed =
      slice_of(sequence.is_string() ? sequence : Value::borrow(iterate(sequence)), Value::none(),
               Value::none(), Value::integer(-1));
  const bool lazy = !sequence.is_string() && !Generator::in(sequence);
  return lazy ? Generator::over(reversed.as_items()) : reversed;
}

Value length_filter(Value sequence, const Arguments&) { return Value::integer(length(sequence)); }

constexpr NamedBuiltin kSequenceFilters[] = {
    {"length", length_filter},
    {"count", length_filter},
    {"first", first},
    {"last", last},
    {"reverse", reverse},
    {"join", join_filter},
    {"map", map},
    {"select", select<true, false>},
    {"reject", select<false, false>},
    {"selectattr", select<true, true>},
    {"rejectattr", select<false, true>},
    {"sort", sort},
    {"dictsort", dictsort},
    {"unique", unique},
    {"min", extreme<false>},
    {"max", extreme<true>},
    {"sum", sum},
    {"batch", batch},
    {"list", [](Value sequence, const Arguments&) { return Value::borrow(iterate(sequence)); }},
    {"items",
     [](Value dict, const Arguments&) {
       return Generator::over(dict.is(Type::kUndefined) ? Items() : pairs_of(dict.as_dict()));
     }},
};

}  // namespace

Builtin find_sequence_filter(std::string_view name) { return find_in(kSequenceFilters, name); }

}  // namespace foveal::jinja
