#include "text/jinja/macro.h"

#include "text/jinja/arena.h"
#include "text/jinja/error.h"

namespace foveal::jinja {
namespace {

std::optional<Value> take_keyword(Arguments& arguments, std::string_view name) {
  spend(1 + arguments.keywords.size());
  const auto found = std::ranges::find(arguments.keywords, name, &Arguments::Keyword::name);
  if (found == arguments.keywords.end()) return std::nullopt;
  const Value value = found->value;
  arguments.keywords.erase(found);
  return value;
}

}  // namespace

Value Macro::call(const Arguments& arguments) {
  Scope& scope = scope_.nested();
  Items positional = arguments.positional;
  Arguments keywords{.keywords = arguments.keywords};
  for (const auto& [name, fallback] : definition_.parameters) {
    if (!positional.empty()) {
      scope.set(name, positional.front());
      positional = positional.subspan(1);
    } else if (const std::optional<Value> value = take_keyword(keywords, name)) {
      scope.set(name, *value);
    } else {
      scope.set(name, fallback ? interpreter_.evaluate(*fallback, scope) : Value::undefined(name));
    }
  }
  bind_surplus(positional, std::move(keywords), scope);
  return interpreter_.capture(definition_.body, scope);
}

void Macro::bind_surplus(Items positional, Arguments keywords, Scope& scope) const {
  const std::string& name = definition_.target.text;
  if (const std::optional<Value> caller = take_keyword(keywords, "caller")) {
    scope.set("caller", *caller);
  }
  if (definition_.takes_varargs) {
    scope.set("varargs", Value::copy(positional, Value::Type::kTuple));
  } else if (!positional.empty()) {
    throw TemplateError("the macro '{}' takes at most {} arguments", name,
                        definition_.parameters.size());
  }
  if (definition_.takes_keywords) {
    scope.set("kwargs", make_dict(keywords));
  } else if (!keywords.keywords.empty()) {
    throw TemplateError("the macro '{}' takes no argument '{}'", name, keywords.keywords[0].name);
  }
}

}  // namespace foveal::jinja
