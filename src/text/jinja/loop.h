#pragma once

#include <optional>

#include "text/jinja/interpreter.h"

namespace foveal::jinja {

/// The `loop` variable. As in Jinja, a loop's condition is tested only when its item is needed, so
/// it sees what earlier passes did.
class Loop final : public Object {
 public:
  Loop(Interpreter& interpreter, const Statement& statement, Scope& scope, Items items, int depth);

  /// The item of the next pass.
  std::optional<Value> advance();

  std::string_view type_name() const override { return "loop"; }
  Value attribute(std::string_view name) override;
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  bool has_item(size_t index);
  int64_t length();
  static Value cycle(Value loop, const Arguments& arguments);
  static Value changed(Value loop, const Arguments& arguments);

  Interpreter& interpreter_;
  const Statement& statement_;
  Scope& scope_;
  Items untested_;
  std::span<Value> room_;  // For the items that meet the condition.
  Items accepted_;
  int64_t index_ = -1;
  int depth_;
  Value last_changed_;
};

}  // namespace foveal::jinja
