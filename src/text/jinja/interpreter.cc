#include "text/jinja/interpreter.h"

#include <array>
#include <utility>

#include "text/jinja/arena.h"
#include "text/jinja/error.h"
#include "text/jinja/loop.h"
#include "text/jinja/macro.h"
#include "text/jinja/printing.h"
#include "text/jinja/render.h"

namespace foveal::jinja {

Scope& Scope::nested() { return create<Scope>(this); }

Scope::Variable* Scope::find_own(std::string_view name) const {
  Variable* variable = variables_;
  size_t passed = 0;
  for (; variable && variable->name != name; variable = variable->next) ++passed;
  spend(passed / 8);
  return variable;
}

void Scope::set(std::string_view name, Value value) {
  if (Variable* variable = find_own(name)) {
    variable->value = value;
  } else {
    variables_ = &create<Variable>(name, value, variables_);
  }
}

Value Scope::get(std::string_view name) const {
  for (const Scope* scope = this; scope; scope = scope->outer_) {
    if (const Variable* variable = scope->find_own(name)) return variable->value;
  }
  return find_global(name);
}

Interpreter::Flow Interpreter::run(const Block& block, Scope& scope, TextBuilder& out) {
  const Nesting nesting;
  for (const Statement& statement : block) {
    if (const Flow flow = run(statement, scope, out); flow != Flow::kOn) return flow;
  }
  return Flow::kOn;
}

Interpreter::Flow Interpreter::run(const Statement& statement, Scope& scope, TextBuilder& out) {
  using enum Statement::Kind;
  line_ = statement.line;
  switch (statement.kind) {
    case kOutput: {
      const std::string_view text = str(evaluate_with_body(statement, scope));
      statement.value.kind == Expression::Kind::kString ? out.write(text) : out.append(text);
      break;
    }
    case kSet:
      assign(statement.target, evaluate_with_body(statement, scope), scope);
      break;
    case kIf:
      for (const Statement& branch : statement.body) {
        if (evaluate(branch.value, scope).truthy()) return run(branch, scope, out);
      }
      return run(statement.otherwise, scope, out);
    case kBranch:
      return run(statement.body, scope, out);
    case kFor:
      return run_loop(statement, evaluate(statement.value, scope), 0, scope, out);
    case kMacro:
      assign(statement.target, Value::of(create<Macro>(*this, statement, scope)), scope);
      break;
    case kCallBlock:
      out.append(
          str(evaluate_call(statement.value, scope, &create<Macro>(*this, statement, scope))));
      break;
    case kScope: {
      Scope& inner = scope.nested();
      assign(statement.target, evaluate(statement.value, scope), inner);
      return run(statement.body, inner, out);
    }
    case kBreak:
      return Flow::kBreak;
    case kContinue:
      return Flow::kContinue;
  }
  return Flow::kOn;
}

Interpreter::Flow Interpreter::run_loop(const Statement& loop, Value sequence, int depth,
                                        Scope& scope, TextBuilder& out) {
  auto& state = create<Loop>(*this, loop, scope, iterate(sequence), depth);
  bool finished_a_pass = false;
  while (const std::optional<Value> item = state.advance()) {
    Scope& pass = scope.nested();
    pass.set("loop", Value::of(state));
    assign(loop.target, *item, pass);
    const Flow flow = run(loop.body, pass, out);
    if (flow == Flow::kBreak) break;
    finished_a_pass |= flow == Flow::kOn;
  }
  // Jinja also takes the `else` when every pass ended in `break` or `continue`.
  return finished_a_pass ? Flow::kOn : run(loop.otherwise, scope.nested(), out);
}

void Interpreter::assign(const Expression& target, Value value, Scope& scope) {
  if (target.kind == Expression::Kind::kName) return scope.set(target.text, value);
  if (target.kind == Expression::Kind::kAttribute) {
    return set_attribute(scope.get(target.operands[0].text), target.text, value);
  }
  const Items items = iterate(value);
  if (items.size() != target.operands.size()) {
    throw TemplateError("cannot unpack {} values into {} names", items.size(),
                        target.operands.size());
  }
  spend(items.size());
  for (size_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i], scope);
}

Value Interpreter::capture(const Block& block, Scope& scope) {
  TextBuilder text;
  run(block, scope, text);
  return text.finish();
}

Value Interpreter::evaluate_with_body(const Statement& statement, Scope& scope) {
  body_ = statement.body.empty() ? Value::borrow("") : capture(statement.body, scope.nested());
  return evaluate(statement.value, scope);
}

Value Interpreter::evaluate(const Expression& expression, Scope& scope) {
  using enum Expression::Kind;
  const Nesting nesting;
  const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
  switch (expression.kind) {
    case kConstant:
      return expression.constant;
    case kString:
      return Value::borrow(expression.text);
    case kName:
      line_ = expression.line;
      return scope.get(expression.text);
    case kBody:
      return body_;
    case kList:
      return evaluate_items(expression, scope, Value::Type::kList);
    case kTuple:
      return evaluate_items(expression, scope, Value::Type::kTuple);
    case kDict:
      return evaluate_dict(expression, scope);
    case kCall:
    case kFilter:
    case kTest:
      return evaluate_call(expression, scope, nullptr);
    case kComparison:
      return evaluate_comparison(expression, scope);
    case kNot:
      return Value::boolean(!operand(0).truthy());
    case kAnd:
    case kOr: {
      const Value left = operand(0);
      return left.truthy() == (expression.kind == kOr) ? left : operand(1);
    }
    case kConditional:
      if (operand(0).truthy()) return operand(1);
      return expression.operands.size() == 3 ? operand(2) : Value();
    default:
      return evaluate_operation(expression, scope);
  }
}

Value Interpreter::evaluate_operation(const Expression& expression, Scope& scope) {
  using enum Expression::Kind;
  std::array<Value, 4> values;
  for (size_t i = 0; i < expression.operands.size(); ++i) {
    values[i] = evaluate(expression.operands[i], scope);
  }
  line_ = expression.line;
  if (expression.kind == kAttribute) return attribute_of(values[0], expression.text);
  if (expression.kind == kItem) return item_of(values[0], values[1]);
  if (expression.kind == kSlice) return slice_of(values[0], values[1], values[2], values[3]);
  if (expression.kind == kNegate) return negate(values[0]);
  FOVEAL_CHECK(expression.kind == kBinary);
  return apply(expression.operation, values[0], values[1]);
}

Value Interpreter::evaluate_items(const Expression& expression, Scope& scope, Value::Type type) {
  const std::span<Value> items = create_array<Value>(expression.operands.size());
  for (size_t i = 0; i < items.size(); ++i) items[i] = evaluate(expression.operands[i], scope);
  return Value::borrow(items, type);
}

Value Interpreter::evaluate_dict(const Expression& expression, Scope& scope) {
  const Items items = evaluate_items(expression, scope, Value::Type::kList).as_items();
  Dict& dict = create<Dict>(items.size() / 2);
  for (size_t i = 0; i < items.size(); i += 2) dict.set(items[i], items[i + 1]);
  return Value::of(dict);
}

Value Interpreter::evaluate_comparison(const Expression& expression, Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (const Expression& link : std::span(expression.operands).subspan(1)) {
    const Value right = evaluate(link.operands[0], scope);
    if (!apply(link.operation, left, right).truthy()) return Value::boolean(false);
    left = right;
  }
  return Value::boolean(true);
}

Value Interpreter::evaluate_call(const Expression& call, Scope& scope, Object* caller) {
  const Value first = evaluate(call.operands[0], scope);
  Arguments arguments = evaluate_arguments(call, scope);
  if (caller) arguments.keywords.push_back({"caller", Value::of(*caller)});
  line_ = call.line;
  if (call.builtin) return call.builtin(first, arguments);
  if (call.kind != Expression::Kind::kCall) {
    throw TemplateError("the {} '{}' is not supported",
                        call.kind == Expression::Kind::kFilter ? "filter" : "test", call.text);
  }
  if (!first.object()) first.fail_expecting("something to call");
  return first.object()->call(arguments);
}

Arguments Interpreter::evaluate_arguments(const Expression& call, Scope& scope) {
  using enum Expression::Kind;
  Arguments arguments;
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    if (argument.kind == kKeyword) {
      arguments.keywords.push_back({argument.text, evaluate(argument.operands[0], scope)});
    } else if (argument.kind == kSpread) {
      const Items items = iterate(evaluate(argument.operands[0], scope));
      spend(4 * items.size());
      arguments.positional.insert(arguments.positional.end(), items.begin(), items.end());
    } else if (argument.kind == kSpreadDict) {
      const Value keywords = evaluate(argument.operands[0], scope);
      for (const auto& [key, value] : keywords.as_dict().entries()) {
        spend(4);
        arguments.keywords.push_back({key.as_string(), value});
      }
    } else {
      arguments.positional.push_back(evaluate(argument, scope));
    }
  }
  return arguments;
}

std::string render(const Block& program, std::initializer_list<const Json*> variables,
                   Provenance* provenance) {
  Arena arena(provenance);
  Scope scope(nullptr);
  for (const Json* object : variables) {
    const Value layer = Value::from_json(*object);
    for (const auto& [name, value] : layer.as_dict().entries()) {
      scope.set(name.as_string(), value);
    }
  }
  Interpreter interpreter;
  TextBuilder out;
  try {
    interpreter.run(program, scope, out);
  } catch (const TemplateError& error) {
    throw TemplateError("line {}: {}", interpreter.line(), error.what());
  }
  return std::move(out).finish_output();
}

}  // namespace foveal::jinja
