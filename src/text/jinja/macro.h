#pragma once

#include "text/jinja/interpreter.h"

namespace foveal::jinja {

/// A macro, or the body of a `call` block. Calling it gives the text that it writes.
class Macro final : public Object {
 public:
  Macro(Interpreter& interpreter, const Statement& definition, Scope& scope)
      : interpreter_(interpreter), definition_(definition), scope_(scope) {}

  std::string_view type_name() const override { return "macro"; }
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  void bind_surplus(Items positional, Arguments keywords, Scope& scope) const;

  Interpreter& interpreter_;
  const Statement& definition_;
  Scope& scope_;
};

}  // namespace foveal::jinja
