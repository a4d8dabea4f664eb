// Qwen3.5's format, whose parameters are bare text between tags.

#include <utility>

#include "chat/output/call_parser.h"
#include "chat/output/json_text.h"
#include "chat/output/markers.h"

namespace foveal {
namespace {

class XmlCallParser : public CallParser {
 public:
  XmlCallParser(const ToolSignatures& tools, AnswerWriter& out) : tools_(&tools), out_(&out) {}

  void push(char byte) override {
    switch (state_) {
      case State::kText:
        return read_text(byte);
      case State::kBeforeFunction:
        return read_before_function(byte);
      case State::kName:
        return read_name(byte);
      case State::kBetweenParameters:
        return read_between_parameters(byte);
      case State::kKey:
        return read_key(byte);
      case State::kValue:
        return read_value(byte);
    }
  }

  void finish(bool cut) override {
    if (state_ == State::kText || state_ == State::kBeforeFunction || state_ == State::kName) {
      out_->add_text(withheld_ + scanner_.release());
    } else if (!cut) {
      if (state_ == State::kValue) {
        if (const std::string rest = scanner_.release(); rest != "\n") add_to_value(rest);
        end_value();
      }
      end_call();
    }
  }

 private:
  enum class State { kText, kBeforeFunction, kName, kBetweenParameters, kKey, kValue };

  void read_text(char byte) {
    static constexpr std::string_view kTags[] = {marker::kCall, marker::kFunction,
                                                 marker::kCallEnd};
    std::string plain;
    // A closing tag is text unless a call came before it.
    const std::string_view found =
        scanner_.push(byte, std::span(kTags).first(after_call_ ? 3 : 2), plain);
    out_->add_text(plain);
    open(found);
  }

  void open(std::string_view tag) {
    if (tag != marker::kCall && tag != marker::kFunction) return;
    withheld_ = tag;
    name_.clear();
    wrapped_ = tag == marker::kCall;
    state_ = wrapped_ ? State::kBeforeFunction : State::kName;
  }

  void read_before_function(char byte) {
    std::string plain;
    const std::string_view found = scanner_.push(byte, {&marker::kFunction, 1}, plain);
    withheld_.append(plain).append(found);
    if (plain.find_first_not_of(kWhiteSpace) != std::string::npos) return give_up();
    if (!found.empty()) state_ = State::kName;
  }

  void read_name(char byte) {
    // Without the outer tag, only a declared name shows that a call is meant.
    if (byte == '>' && !name_.empty() && (wrapped_ || tools_->has(name_))) {
      withheld_.clear();
      out_->begin_call(name_);
      out_->add_arguments("{");
      separator_ = "";
      state_ = State::kBetweenParameters;
    } else if (byte == '<' || byte == '>' || byte == '\n' || name_.size() == kMaxToolNameBytes) {
      give_up();
      read_text(byte);
    } else {
      withheld_ += byte;
      name_ += byte;
    }
  }

  void give_up() {
    out_->add_text(std::exchange(withheld_, {}));
    after_call_ = false;
    state_ = State::kText;
  }

  void read_between_parameters(char byte) {
    static constexpr std::string_view kTags[] = {marker::kParameter, marker::kFunctionEnd,
                                                 marker::kCallEnd, marker::kCall,
                                                 marker::kFunction};
    std::string unused;
    const std::string_view found = scanner_.push(byte, kTags, unused);
    if (found == marker::kParameter) {
      state_ = State::kKey;
    } else if (!found.empty()) {
      end_call();
      open(found);
    }
  }

  void read_key(char byte) {
    if (byte != '>') {
      key_ += byte;
      return;
    }
    type_ = tools_->type_of(name_, key_);
    out_->add_arguments(std::exchange(separator_, ", "));
    out_->add_arguments(json_quoted(std::exchange(key_, {})) + ": ");
    at_value_start_ = true;
    state_ = State::kValue;
  }

  /// A value may speak of tags, so others than its own end it only where the markup would be.
  void read_value(char byte) {
    static constexpr std::string_view kEnds[] = {
        "</parameter>",  "\n</parameter>",          "\n<parameter=",
        "\n</function>", "</function></tool_call>", "</function>\n</tool_call>"};
    std::string plain;
    const std::string_view found = scanner_.push(byte, kEnds, plain);
    add_to_value(plain);
    if (found.empty()) return;
    end_value();
    state_ = found.ends_with('=') ? State::kKey : State::kBetweenParameters;
    if (found.find(marker::kFunctionEnd) != std::string_view::npos) end_call();
  }

  /// A string is passed on as it comes. Any other value waits for its end, which decides its type.
  void add_to_value(std::string_view text) {
    if (text.empty()) return;
    if (std::exchange(at_value_start_, false) && text.front() == '\n') text.remove_prefix(1);
    value_ += text;
    if (!in_string_ && !type_.is_surely_text(value_)) return;
    std::string piece = std::exchange(in_string_, true) ? "" : "\"";
    append_json_escaped(std::exchange(value_, {}), piece);
    out_->add_arguments(piece);
  }

  void end_value() {
    out_->add_arguments(std::exchange(in_string_, false) ? "\"" : type_.to_json(value_));
    value_.clear();
  }

  void end_call() {
    out_->add_arguments("}");
    out_->end_call();
    after_call_ = true;
    state_ = State::kText;
  }

  const ToolSignatures* tools_;
  AnswerWriter* out_;
  State state_ = State::kText;
  MarkerScanner scanner_;
  bool after_call_ = false;

  std::string withheld_;  // The markup of what is not yet known to be a call.
  bool wrapped_ = false;  // In the outer tag.
  std::string name_;
  std::string_view separator_;

  std::string key_;
  ValueType type_;
  std::string value_;
  bool at_value_start_ = false;
  bool in_string_ = false;  // Its opening quote has been passed on.
};

}  // namespace

std::unique_ptr<CallParser> make_xml_call_parser(const ToolSignatures& tools, AnswerWriter& out) {
  return std::make_unique<XmlCallParser>(tools, out);
}

}  // namespace foveal
