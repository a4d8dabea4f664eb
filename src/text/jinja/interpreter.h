#pragma once

#include <string_view>

#include "text/jinja/syntax.h"
#include "text/jinja/text_builder.h"

namespace foveal::jinja {

/// The variables of the template's top level, of one pass through a loop, or of one macro call. It
/// lives in the Arena, since a macro keeps the scope that it was defined in.
class Scope {
 public:
  explicit Scope(Scope* outer) : outer_(outer) {}

  Scope& nested();
  void set(std::string_view name, Value value);
  /// Looks here, then outwards, then among the global functions.
  Value get(std::string_view name) const;

 private:
  struct Variable {
    std::string_view name;
    Value value;
    Variable* next;
  };

  Variable* find_own(std::string_view name) const;

  Scope* outer_;
  Variable* variables_ = nullptr;
};

/// Walks the syntax tree. One serves one rendering.
class Interpreter {
 public:
  /// How a block ended.
  enum class Flow { kOn, kBreak, kContinue };

  Flow run(const Block& block, Scope& scope, TextBuilder& out);
  Flow run_loop(const Statement& loop, Value sequence, int depth, Scope& scope, TextBuilder& out);
  Value evaluate(const Expression& expression, Scope& scope);
  void assign(const Expression& target, Value value, Scope& scope);
  /// What `block` writes.
  Value capture(const Block& block, Scope& scope);

  /// The line being run, for errors.
  int line() const { return line_; }

 private:
  Flow run(const Statement& statement, Scope& scope, TextBuilder& out);
  Value evaluate_with_body(const Statement& statement, Scope& scope);
  Value evaluate_items(const Expression& expression, Scope& scope, Value::Type type);
  Value evaluate_dict(const Expression& expression, Scope& scope);
  Value evaluate_comparison(const Expression& expression, Scope& scope);
  Value evaluate_operation(const Expression& expression, Scope& scope);
  Value evaluate_call(const Expression& call, Scope& scope, Object* caller);
  Arguments evaluate_arguments(const Expression& call, Scope& scope);

  Value body_;  // What Expression::Kind::kBody stands for.
  int line_ = 1;
};

}  // namespace foveal::jinja
