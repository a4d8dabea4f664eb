// Qwen3.5's format, whose parameters are bare text between tags.

#include <set>
#include <utility>

#include "chat/output/parsers/call_parser.h"
#include "chat/output/parsers/json_text.h"
#include "chat/output/parsers/markers.h"
#include "chat/output/parsers/xml_value.h"

namespace foveal {
namespace {

class XmlCallParser : public CallParser {
 public:
  XmlCallParser(const ToolSignatures& tools, bool held, AnswerWriter& out)
      : tools_(&tools), held_(held), out_(&out) {}

  void push(char byte) override {
    ++bytes_;
    read(byte);
    read_again();
  }

  void finish(bool cut) override {
    while (state_ == State::kValue) {
      const std::optional<std::string> rest = reader_->finish(cut, value_);
      if (!rest)
        return out_->add_arguments(in_string_ ? escaped_value() : type_.to_cut_json(value_));
      end_value(*rest);
      read_again();
    }
    if (in_call_ && cut) {
      if (state_ != State::kKey) return;
      std::string start = std::string(separator_) + json_quoted(key_);
      start.pop_back();
      return out_->add_arguments(start);
    }
    if (state_ == State::kInFunction && wrapped_ && !cut && scanner_.withheld().empty()) {
      begin_call();
    }
    if (state_ == State::kKey) withheld_ = std::string(marker::kParameter) + key_;
    if (in_call_) end_call();
    // Drop the partial closing tag of a complete call, where the output was cut inside it.
    if (cut && after_call_ && scanner_.withheld().starts_with("</")) return;
    out_->add_text(std::exchange(withheld_, {}) + scanner_.release());
  }

 private:
  enum class State { kText, kBeforeFunction, kName, kInFunction, kKey, kValue };

  /// Keeps parsing linear. What a value's reader has read past the value's end is read again, so it
  /// may look far ahead only while all bytes read stay within this multiple of the output.
  static constexpr size_t kMostReadings = 8;

  void read(char byte) {
    ++bytes_read_;
    switch (state_) {
      case State::kText:
        return read_text(byte);
      case State::kBeforeFunction:
        return read_before_function(byte);
      case State::kName:
        return read_name(byte);
      case State::kInFunction:
        return read_in_function(byte);
      case State::kKey:
        return read_key(byte);
      case State::kValue:
        return read_value(byte);
    }
  }

  void read_again() {
    while (!unread_.empty()) {
      const char byte = unread_.back();
      unread_.pop_back();
      read(byte);
    }
  }

  void put_back(std::string_view text) { unread_.append(text.rbegin(), text.rend()); }

  void read_text(char byte) {
    static constexpr std::string_view kHeldTags[] = {"<tool_call>\n<function=", marker::kCallEnd};
    static constexpr std::string_view kFreeTags[] = {marker::kCall, marker::kFunction,
                                                     marker::kCallEnd};
    std::string plain;
    const std::string_view found =
        held_ ? scanner_.push(byte, kHeldTags, plain) : scanner_.push(byte, kFreeTags, plain);
    out_->add_text(plain);
    after_call_ &= is_blank(plain);
    if (found.empty()) return;

    const bool closes_call = std::exchange(after_call_, false) && found == marker::kCallEnd;
    if (closes_call) return out_->close_markup();
    if (found == marker::kCallEnd || (!held_ && out_->is_in_code())) return out_->add_text(found);
    withheld_ = found;
    name_.clear();
    wrapped_ = found != marker::kFunction;
    state_ = found == marker::kCall ? State::kBeforeFunction : State::kName;
  }

  void read_before_function(char byte) {
    std::string plain;
    const std::string_view found = scanner_.push(byte, {&marker::kFunction, 1}, plain);
    if (!is_blank(plain)) return give_up(plain + scanner_.release());
    withheld_.append(plain).append(found);
    if (!found.empty()) state_ = State::kName;
  }

  void read_name(char byte) {
    // Without the outer tag, only a declared name shows that a call is meant.
    if (byte == '>' && !name_.empty() && (wrapped_ || tools_->has(name_))) {
      state_ = State::kInFunction;
    } else if (byte == '<' || byte == '>' || byte == '\n' || name_.size() == kMaxToolNameBytes) {
      return give_up({&byte, 1});
    } else {
      name_ += byte;
    }
    withheld_ += byte;
  }

  /// Abandons the markup: what was withheld becomes text, and `next` is read again after it.
  void give_up(std::string_view next) {
    if (in_call_) end_call();
    out_->add_text(std::exchange(withheld_, {}));
    put_back(next);
    state_ = State::kText;
  }

  /// Reads the tags after the name or a value. The first valid one confirms that this is a call.
  void read_in_function(char byte) {
    static constexpr std::string_view kTags[] = {marker::kParameter, marker::kFunctionEnd,
                                                 marker::kCallEnd,   marker::kParameterEnd,
                                                 marker::kCall,      marker::kFunction};
    std::string plain;
    const std::string_view found =
        scanner_.push(byte, std::span(kTags).first(in_call_ ? 6 : 3), plain);
    if (!is_blank(plain)) return give_up(plain + scanner_.release());
    if (!in_call_) withheld_ += plain;
    if (found.empty() || found == marker::kParameterEnd) return;

    begin_call();
    if (found == marker::kParameter) {
      state_ = State::kKey;
      return;
    }
    end_call();
    if (found != marker::kFunctionEnd) put_back(found);
  }

  /// Under a grammar a line break follows the tag, so a key may hold `>`.
  void read_key(char byte) {
    key_ += byte;
    const std::string_view end = held_ ? ">\n" : ">";
    if (!key_.ends_with(end)) return;
    key_.resize(key_.size() - end.size());
    type_ = tools_->type_of(name_, key_);
    out_->add_arguments(std::exchange(separator_, ", "));
    out_->add_arguments(json_quoted(key_) + ": ");
    given_.insert(std::exchange(key_, {}));
    reader_ = held_ ? make_held_value_reader() : make_free_value_reader(free_call());
    state_ = State::kValue;
  }

  FreeXmlCall free_call() const {
    const auto look_up = [this](const std::string& key) {
      using Key = FreeXmlCall::Key;
      if (given_.contains(key)) return Key::kGiven;
      return tools_->type_of(name_, key).is_declared() ? Key::kDeclared : Key::kUndeclared;
    };
    return {.look_up = look_up,
            .is_wrapped = wrapped_,
            .may_read_ahead = bytes_read_ <= kMostReadings * bytes_};
  }

  /// A string is passed on as it comes. Any other value waits for its end, which decides its type.
  void read_value(char byte) {
    if (const std::optional<std::string> rest = reader_->push(byte, value_))
      return end_value(*rest);
    if (value_.empty() || (!in_string_ && !type_.is_surely_text(value_))) return;
    if (!std::exchange(in_string_, true)) out_->add_arguments("\"");
    out_->add_arguments(escaped_value());
  }

  std::string escaped_value() {
    std::string piece;
    append_json_escaped(std::exchange(value_, {}), piece);
    return piece;
  }

  void end_value(std::string_view rest) {
    out_->add_arguments(std::exchange(in_string_, false)
                            ? escaped_value() + '"'
                            : type_.to_json(std::exchange(value_, {})));
    put_back(rest);
    state_ = State::kInFunction;
  }

  void begin_call() {
    if (std::exchange(in_call_, true)) return;
    withheld_.clear();
    given_.clear();
    separator_ = "";
    out_->begin_call(name_);
    out_->add_arguments("{");
  }

  void end_call() {
    out_->add_arguments("}");
    out_->end_call();
    if (!wrapped_) out_->close_markup();
    in_call_ = false;
    after_call_ = true;
    state_ = State::kText;
  }

  const ToolSignatures* tools_;
  bool held_;
  AnswerWriter* out_;
  State state_ = State::kText;
  MarkerScanner scanner_;
  std::string unread_;  // Put back, last byte first.
  size_t bytes_ = 0;
  size_t bytes_read_ = 0;    // Including those read again.
  bool after_call_ = false;  // Only white space has followed the last call.

  std::string withheld_;  // The markup of what is not yet known to be a call.
  bool wrapped_ = false;  // Inside `<tool_call>`, rather than a bare `<function=`.
  bool in_call_ = false;
  std::string name_;
  std::set<std::string> given_;  // The call's keys so far.
  std::string_view separator_;

  std::string key_;
  ValueType type_;
  std::unique_ptr<XmlValueReader> reader_;
  std::string value_;       // What is not yet passed on.
  bool in_string_ = false;  // Its opening quote has been passed on.
};

}  // namespace

std::unique_ptr<CallParser> make_xml_call_parser(const ToolSignatures& tools, bool held,
                                                 AnswerWriter& out) {
  return std::make_unique<XmlCallParser>(tools, held, out);
}

}  // namespace foveal
