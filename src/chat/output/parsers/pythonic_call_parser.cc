// The format that writes calls as a Python list: [f(a=1), g(b="x")]. Each call is withheld until
// its closing parenthesis, since only then is it known that its arguments can be written as JSON.
// What is no call of a declared tool stays text.

#include <optional>
#include <utility>

#include "chat/output/parsers/call_parser.h"
#include "chat/output/parsers/python_arguments.h"

namespace foveal {
namespace {

/// Follows Python text far enough to find the parenthesis that closes a call.
class PythonCallExtent {
 public:
  /// Returns whether `byte` is that parenthesis.
  bool push(char byte) {
    if (opening_quotes_ > 0) {
      if (byte == quote_ && ++opening_quotes_ < 3) return false;
      const int quotes = std::exchange(opening_quotes_, 0);
      quotes_to_close_ = quotes == 2 ? 0 : quotes;  // Two are an empty string.
      if (quotes == 3) return false;
    }
    if (quotes_to_close_ > 0) {
      const bool is_escaped = std::exchange(escaping_, !escaping_ && byte == '\\');
      closing_quotes_ = byte == quote_ && !is_escaped ? closing_quotes_ + 1 : 0;
      if (closing_quotes_ == quotes_to_close_) closing_quotes_ = quotes_to_close_ = 0;
      return false;
    }
    if (byte == '"' || byte == '\'') {
      quote_ = byte;
      opening_quotes_ = 1;
    }
    if (byte == '(') ++depth_;
    return byte == ')' && --depth_ == 0;
  }

 private:
  int depth_ = 1;
  char quote_ = 0;
  int opening_quotes_ = 0;   // Of a string whose kind is not yet known.
  int quotes_to_close_ = 0;  // 1 or 3 inside a string.
  int closing_quotes_ = 0;
  bool escaping_ = false;
};

class PythonicCallParser : public CallParser {
 public:
  PythonicCallParser(const ToolSignatures& tools, bool held, AnswerWriter& out)
      : tools_(&tools), held_(held), out_(&out) {}

  void push(char byte) override {
    if (state_ == State::kArguments) return read_arguments(byte);
    if (state_ == State::kName && read_name(byte)) return;
    if (state_ == State::kAfterCall && read_separator(byte)) return;
    give_up();
    if (byte == '[' && (held_ || !out_->is_in_code())) {
      withheld_ = byte;
      state_ = State::kName;
    } else {
      out_->add_text({&byte, 1});
    }
  }

  void finish(bool /*cut*/) override { give_up(); }

 private:
  enum class State { kText, kName, kArguments, kAfterCall };

  /// These two return whether the byte belongs to the list.
  bool read_name(char byte) {
    const bool follows_call = withheld_.starts_with(',');
    if (byte == ']' && follows_call && name_.empty()) return read_separator(byte);
    if (byte == '(' && tools_->has(name_)) {
      state_ = State::kArguments;
      arguments_start_ = withheld_.size() + 1;
      extent_ = {};
    } else if (!is_white_space(byte) || !name_.empty() || held_) {
      name_ += byte;
      if (!tools_->has_name_starting(name_)) return false;
    }
    withheld_ += byte;
    return true;
  }

  bool read_separator(char byte) {
    if (byte == ']') {
      withheld_.clear();
      state_ = State::kText;
      out_->close_markup();
    } else if (byte == ',') {
      withheld_ = byte;
      state_ = State::kName;
    } else if (is_white_space(byte)) {
      withheld_ += byte;
    } else {
      return false;
    }
    return true;
  }

  void read_arguments(char byte) {
    if (!extent_.push(byte)) return withheld_.push_back(byte);
    const std::string_view written = std::string_view(withheld_).substr(arguments_start_);
    const std::optional<std::string> arguments = python_arguments_as_json(written);
    if (!arguments) {
      withheld_ += byte;
      return give_up();
    }
    out_->begin_call(std::exchange(name_, {}));
    out_->add_arguments(*arguments);
    out_->end_call();
    withheld_.clear();
    state_ = State::kAfterCall;
  }

  void give_up() {
    out_->add_text(std::exchange(withheld_, {}));
    name_.clear();
    state_ = State::kText;
  }

  const ToolSignatures* tools_;
  bool held_;
  AnswerWriter* out_;
  State state_ = State::kText;
  std::string withheld_;  // All that was read since the last call, or from the opening bracket.
  std::string name_;
  size_t arguments_start_ = 0;  // In `withheld_`.
  PythonCallExtent extent_;
};

}  // namespace

std::unique_ptr<CallParser> make_pythonic_call_parser(const ToolSignatures& tools, bool held,
                                                      AnswerWriter& out) {
  return std::make_unique<PythonicCallParser>(tools, held, out);
}

}  // namespace foveal
