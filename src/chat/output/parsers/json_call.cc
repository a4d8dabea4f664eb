#include "chat/output/parsers/json_call.h"

#include <utility>

#include "chat/output/parsers/json_text.h"

namespace foveal {

JsonExtent::Step JsonExtent::push(char byte, std::string& out) {
  if (in_string_) {
    const bool is_escaped = std::exchange(escaping_, !escaping_ && byte == '\\');
    if (static_cast<unsigned char>(byte) < ' ') {
      if (is_escaped) out += '\\';
      append_json_escaped({&byte, 1}, out);
      return Step::kInside;
    }
    out += byte;
    in_string_ = is_escaped || byte != '"';
    return in_string_ || depth_ > 0 ? Step::kInside : Step::kLast;
  }
  if (byte == '<') return Step::kBroken;
  const bool closes = byte == '}' || byte == ']';
  if (depth_ == 0 && (closes || byte == ',' || is_white_space(byte))) return Step::kOutside;
  out += byte;
  in_string_ = byte == '"';
  if (byte == '{' || byte == '[') ++depth_;
  return closes && --depth_ == 0 ? Step::kLast : Step::kInside;
}

JsonCall::Step JsonCall::push(char byte) {
  if (state_ == State::kKey) return read_key(byte);
  if (state_ == State::kValue) return read_value(byte);
  if (is_white_space(byte)) return Step::kMore;

  const auto expect = [&](char expected, State next) {
    if (byte != expected) return Step::kStopped;
    state_ = next;
    return Step::kMore;
  };
  switch (state_) {
    case State::kBeforeObject:
      return expect('{', State::kBeforeKey);
    case State::kBeforeKey:
      if (byte == '}') return close();
      return expect('"', State::kKey) == Step::kMore ? read_key(byte) : Step::kStopped;
    case State::kBeforeColon:
      return expect(':', State::kBeforeValue);
    case State::kBeforeValue:
      if (member_ == Member::kArguments && byte == '{' && name_) announce();
      state_ = State::kValue;
      return read_value(byte);
    default:
      return byte == '}' ? close() : expect(',', State::kBeforeKey);
  }
}

JsonCall::Step JsonCall::read_key(char byte) {
  if (extent_.push(byte, value_) == JsonExtent::Step::kInside) return Step::kMore;
  const std::string key = std::exchange(value_, {});
  state_ = State::kBeforeColon;
  if (key == R"("name")" && !name_) {
    member_ = Member::kName;
  } else if ((key == R"("arguments")" || key == R"("parameters")") && !arguments_) {
    member_ = Member::kArguments;
  } else if (key == R"("type")" || (key == R"("id")" && !declared_)) {
    member_ = Member::kEnvelope;
  } else {
    member_ = Member::kOther;
    if (declared_ && !announced_) return Step::kStopped;
    other_members_.append(other_members_.empty() ? "" : ", ").append(key).append(": ");
  }
  return Step::kMore;
}

JsonCall::Step JsonCall::read_value(char byte) {
  const JsonExtent::Step step = extent_.push(byte, value_);
  if (member_ == Member::kArguments && announced_) out_->add_arguments(std::exchange(value_, {}));
  if (step == JsonExtent::Step::kInside) return Step::kMore;
  if (step == JsonExtent::Step::kBroken || !accept_value()) return Step::kStopped;
  value_.clear();
  state_ = State::kAfterValue;
  if (name_ && arguments_ && (member_ == Member::kName || member_ == Member::kArguments)) {
    announce();
    out_->add_arguments(*arguments_);
    out_->end_call();
  }
  return step == JsonExtent::Step::kOutside ? push(byte) : Step::kMore;
}

/// Records a member's complete value. Returns false if it shows that the object is no call.
bool JsonCall::accept_value() {
  if (member_ == Member::kName) {
    name_ = json_unquoted(value_);
    return name_ && !name_->empty() && (!declared_ || declared_->has(*name_));
  }
  if (member_ == Member::kOther) other_members_ += value_;
  if (member_ != Member::kArguments) return true;
  // Some models write the arguments as the API does: as a string that holds JSON.
  arguments_ = json_unquoted(value_).value_or(value_);
  if (announced_) return true;
  if (value_ == "null" || value_ == R"("")") arguments_ = "{}";
  return arguments_->starts_with('{');
}

JsonCall::Step JsonCall::close() {
  // Other members without `arguments` are misplaced arguments: return text rather than lose them.
  if (!name_ || (!announced_ && !other_members_.empty())) return Step::kStopped;
  if (!announced_) {
    announce();
    out_->add_arguments("{}");
    out_->end_call();
  }
  return Step::kDone;
}

std::string JsonCall::leftover() const { return other_members_ + value_; }

void JsonCall::announce() {
  if (!std::exchange(announced_, true)) out_->begin_call(*name_);
}

}  // namespace foveal
