#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

#include "text/jinja/value.h"

// What a template can call without defining it.
namespace foveal::jinja {

/// A filter, a test or a method, applied to `subject`.
using Builtin = Value (*)(Value subject, const Arguments& arguments);

struct NamedBuiltin {
  std::string_view name;
  Builtin function;
};

/// All of these return null for an unknown name.
inline Builtin find_in(std::span<const NamedBuiltin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found == table.end() ? nullptr : found->function;
}
Builtin find_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_string_method(std::string_view name);

/// `function` tied to its subject, as a value that can be called.
Value bind(Builtin function, Value subject);

/// A method of a string, list or dict, if Python has one of that name. Those that would change
/// their subject are undefined, as in Jinja's immutable sandbox.
std::optional<Value> method_of(Value subject, std::string_view name);

/// `range`, `namespace`, `raise_exception` and their kin; undefined for any other name.
Value find_global(std::string_view name);

/// `ns.name = value`.
void set_attribute(Value ns, std::string_view name, Value value);

/// Python's `dict(...)`.
Value make_dict(const Arguments& arguments);
/// The (key, value) tuples of a dict.
Items pairs_of(const Dict& dict);
/// The `str` of each item, with `separator` between them.
Value join(Items items, std::string_view separator);
Items split_lines(std::string_view text, bool keep_ends);
/// `count` copies of `text`.
std::string_view repeat(std::string_view text, int64_t count);

}  // namespace foveal::jinja
