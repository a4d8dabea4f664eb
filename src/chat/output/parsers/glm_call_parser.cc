// GLM's format: a name, then pairs of a key and a value, each bare text between tags. It has no
// escapes, so a value ends only where `</arg_value>` is followed by another key or by the call's
// end.

#include <utility>

#include "chat/output/parsers/call_parser.h"
#include "chat/output/parsers/json_text.h"
#include "chat/output/parsers/markers.h"

namespace foveal {
namespace {

class GlmCallParser : public CallParser {
 public:
  GlmCallParser(const ToolSignatures& tools, bool held, AnswerWriter& out)
      : tools_(&tools), held_(held), out_(&out) {}

  void push(char byte) override {
    switch (state_) {
      case State::kText:
        return read_text(byte);
      case State::kName:
        return read_name(byte);
      case State::kAfterName:
        return read_after_name(byte);
      case State::kKey:
        return read_key(byte);
      case State::kBeforeValue:
        return read_before_value(byte);
      case State::kValue:
        return read_value(byte);
    }
  }

  void finish(bool cut) override {
    const std::string partial_tag = scanner_.release();
    if (cut && state_ == State::kValue) {
      return out_->add_arguments(in_string_ ? escaped_value() : type_.to_cut_json(value_));
    }
    if (cut && in_call_) {
      std::string start = std::string(separator_) + json_quoted(key_);
      start.pop_back();
      return out_->add_arguments(start);
    }
    if (state_ == State::kValue) {
      if (ending_.empty()) value_ += partial_tag;
      end_value();
      end_call();
      return out_->add_text(ending_.empty() ? "" : partial_tag);
    }
    if (state_ == State::kAfterName && !cut && partial_tag.empty()) begin_call();
    if (state_ == State::kKey) withheld_ += key_;
    if (in_call_) end_call();
    out_->add_text(std::exchange(withheld_, {}) + partial_tag);
  }

 private:
  enum class State { kText, kName, kAfterName, kKey, kBeforeValue, kValue };

  void read_again(std::string_view text) {
    for (const char byte : text) push(byte);
  }

  void read_text(char byte) {
    std::string plain;
    const std::string_view found = scanner_.push(byte, {&marker::kCall, 1}, plain);
    out_->add_text(plain);
    if (found.empty()) return;
    if (!held_ && out_->is_in_code()) return out_->add_text(found);
    withheld_ = found;
    name_.clear();
    state_ = State::kName;
  }

  /// Nothing but the tag marks a name, so only a declared one shows that a call is meant.
  void read_name(char byte) {
    if (tools_->has_name_starting(name_ + byte)) {
      name_ += byte;
    } else if (tools_->has(name_)) {
      state_ = State::kAfterName;
      return push(byte);
    } else if (!name_.empty() || !is_white_space(byte)) {
      return give_up({&byte, 1});
    }
    withheld_ += byte;
  }

  /// What was withheld becomes text, and `next` is read again after it.
  void give_up(std::string_view next) {
    out_->add_text(std::exchange(withheld_, {}));
    state_ = State::kText;
    read_again(next);
  }

  void read_after_name(char byte) {
    static constexpr std::string_view kTags[] = {marker::kArgKey, marker::kCallEnd};
    std::string plain;
    const std::string_view found = scanner_.push(byte, kTags, plain);
    if (!is_blank(plain)) return give_up(plain + scanner_.release());
    withheld_ += plain;
    if (found.empty()) return;
    begin_call();
    follow(found);
  }

  /// Goes on from the tag after a name or a value.
  void follow(std::string_view tag) {
    if (tag == marker::kCallEnd) return end_call();
    withheld_ = tag;
    key_.clear();
    state_ = State::kKey;
  }

  void read_key(char byte) {
    if (scanner_.push(byte, {&marker::kArgKeyEnd, 1}, key_).empty()) return;
    withheld_.append(key_).append(marker::kArgKeyEnd);
    state_ = State::kBeforeValue;
  }

  /// A value that lacks its opening tag starts at once.
  void read_before_value(char byte) {
    std::string plain;
    const std::string_view found = scanner_.push(byte, {&marker::kArgValue, 1}, plain);
    if (found.empty() && is_blank(plain)) {
      withheld_ += plain;
      return;
    }
    withheld_.clear();
    ending_.clear();
    type_ = tools_->type_of(name_, key_);
    out_->add_arguments(std::exchange(separator_, ", "));
    out_->add_arguments(json_quoted(key_) + ": ");
    state_ = State::kValue;
    if (found.empty()) read_again(plain + scanner_.release());
  }

  /// A string is passed on as it comes. Any other value waits for its end, which decides its type.
  void read_value(char byte) {
    static constexpr std::string_view kTags[] = {marker::kArgValueEnd, marker::kArgKey,
                                                 marker::kCallEnd};
    std::string plain;
    const std::string_view found = scanner_.push(byte, kTags, plain);
    if (!ending_.empty() && is_blank(plain)) {
      ending_ += plain;
    } else if (!plain.empty()) {
      value_.append(std::exchange(ending_, {})).append(plain);
    }
    if (!found.empty()) {
      const bool is_closed =
          held_ ? ending_ == "</arg_value>\n" : ending_.starts_with(marker::kArgValueEnd);
      if (is_closed && found != marker::kArgValueEnd) {
        end_value();
        return follow(found);
      }
      value_ += std::exchange(ending_, {});
      (found == marker::kArgKey ? value_ : ending_) += found;
    }
    if (value_.empty() || (!in_string_ && !type_.is_surely_text(value_))) return;
    if (!std::exchange(in_string_, true)) out_->add_arguments("\"");
    out_->add_arguments(escaped_value());
  }

  std::string escaped_value() {
    std::string piece;
    append_json_escaped(std::exchange(value_, {}), piece);
    return piece;
  }

  void end_value() {
    out_->add_arguments(std::exchange(in_string_, false)
                            ? escaped_value() + '"'
                            : type_.to_json(std::exchange(value_, {})));
  }

  void begin_call() {
    in_call_ = true;
    withheld_.clear();
    separator_ = "";
    out_->begin_call(name_);
    out_->add_arguments("{");
  }

  void end_call() {
    out_->add_arguments("}");
    out_->end_call();
    out_->close_markup();
    in_call_ = false;
    state_ = State::kText;
  }

  const ToolSignatures* tools_;
  bool held_;
  AnswerWriter* out_;
  State state_ = State::kText;
  MarkerScanner scanner_;
  std::string withheld_;  // The markup of what is not yet known to be a call, or an argument.
  bool in_call_ = false;
  std::string name_;
  std::string_view separator_;

  std::string key_;
  ValueType type_;
  std::string value_;       // What is not yet passed on.
  std::string ending_;      // A closing tag and white space, which may yet be part of the value.
  bool in_string_ = false;  // The value's opening quote has been passed on.
};

}  // namespace

std::unique_ptr<CallParser> make_glm_call_parser(const ToolSignatures& tools, bool held,
                                                 AnswerWriter& out) {
  return std::make_unique<GlmCallParser>(tools, held, out);
}

}  // namespace foveal
