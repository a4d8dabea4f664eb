#include "text/jinja/loop.h"

#include "text/jinja/arena.h"
#include "text/jinja/error.h"

namespace foveal::jinja {

Loop::Loop(Interpreter& interpreter, const Statement& statement, Scope& scope, Items items,
           int depth)
    : interpreter_(interpreter), statement_(statement), scope_(scope), depth_(depth) {
  if (statement.condition) {
    untested_ = items;
    room_ = create_array<Value>(items.size());
  } else {
    accepted_ = items;
  }
}

bool Loop::has_item(size_t index) {
  while (index >= accepted_.size() && !untested_.empty()) {
    const Value item = untested_.front();
    untested_ = untested_.subspan(1);
    Scope& scope = scope_.nested();
    interpreter_.assign(statement_.target, item, scope);
    if (interpreter_.evaluate(*statement_.condition, scope).truthy()) {
      room_[accepted_.size()] = item;
      accepted_ = room_.first(accepted_.size() + 1);
    }
  }
  return index < accepted_.size();
}

int64_t Loop::length() {
  has_item(SIZE_MAX);
  return static_cast<int64_t>(accepted_.size());
}

std::optional<Value> Loop::advance() {
  if (!has_item(index_ + 1)) return std::nullopt;
  return accepted_[++index_];
}

Value Loop::attribute(std::string_view name) {
  if (name == "index0") return Value::integer(index_);
  if (name == "index") return Value::integer(index_ + 1);
  if (name == "first") return Value::boolean(index_ == 0);
  if (name == "last") return Value::boolean(!has_item(index_ + 1));
  if (name == "previtem" && index_ > 0) return accepted_[index_ - 1];
  if (name == "nextitem" && has_item(index_ + 1)) return accepted_[index_ + 1];
  if (name == "length") return Value::integer(length());
  if (name == "revindex") return Value::integer(length() - index_);
  if (name == "revindex0") return Value::integer(length() - index_ - 1);
  if (name == "depth") return Value::integer(depth_ + 1);
  if (name == "depth0") return Value::integer(depth_);
  if (name == "cycle") return bind(cycle, Value::of(*this));
  if (name == "changed") return bind(changed, Value::of(*this));
  return Value::undefined(name);
}

Value Loop::call(const Arguments& arguments) {
  if (!statement_.recursive) throw TemplateError("only a loop marked 'recursive' can be called");
  TextBuilder text;
  interpreter_.run_loop(statement_, Parameters(arguments, {"iterable"}, 1)[0], depth_ + 1, scope_,
                        text);
  return text.finish();
}

Value Loop::cycle(Value loop, const Arguments& arguments) {
  if (arguments.positional.empty()) throw TemplateError("loop.cycle needs items to cycle through");
  const auto index = static_cast<size_t>(static_cast<Loop*>(loop.object())->index_);
  return arguments.positional[index % arguments.positional.size()];
}

Value Loop::changed(Value loop, const Arguments& arguments) {
  const Value now = Value::copy(arguments.positional);
  const Value before = std::exchange(static_cast<Loop*>(loop.object())->last_changed_, now);
  return Value::boolean(!equal(now, before));
}

}  // namespace foveal::jinja
