// Gemma 4's format. Its arguments are like JSON, but keys are bare, and a string stands between two
// <|"|> with no escapes. They are rewritten as JSON while they stream. Where a model slips, as by
// writing JSON's own quotes, a bare word or too few brackets, the result is still valid JSON.

#include <optional>
#include <utility>

#include "chat/output/parsers/call_parser.h"
#include "chat/output/parsers/json_syntax.h"
#include "chat/output/parsers/json_text.h"
#include "chat/output/parsers/markers.h"

namespace foveal {
namespace {

std::string_view without_outer_space(std::string_view text) {
  const size_t first = text.find_first_not_of(kWhiteSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kWhiteSpace) + 1 - first);
}

/// A value without quotes: a number, a constant in JSON's or Python's spelling, or else text.
std::string gemma_word_as_json(std::string_view word) {
  if (word.empty() || word == "None") return "null";
  if (word == "True") return "true";
  if (word == "False") return "false";
  return is_json(word) ? std::string(word) : json_quoted(word);
}

/// Rewrites one call's arguments, from after their opening brace.
class GemmaArguments {
 public:
  explicit GemmaArguments(AnswerWriter& out) : out_(&out) { open('{'); }

  bool is_complete() const { return closers_.empty(); }
  bool is_in_string() const { return state_ == State::kString; }

  void push(char byte) {
    switch (state_) {
      case State::kBetween:
        return read_between(byte);
      case State::kWord:
        return read_word(byte);
      case State::kString:
        return wants_key_ ? word_.push_back(byte) : write_escaped({&byte, 1});
      case State::kJsonString:
        word_ += byte;
        if (!std::exchange(escaping_, !escaping_ && byte == '\\') && byte == '"') end_word();
    }
  }

  void push_quote() {
    if (state_ == State::kJsonString) return void(word_ += marker::kGemmaQuote);
    if (state_ == State::kString) return end_word();
    end_word();
    if (!wants_key_) begin_value("\"");
    state_ = State::kString;
  }

  /// Ends whatever is open.
  void close_all() {
    end_word();
    while (!is_complete()) close();
  }

  /// Passes on the unfinished word of a call that was cut off.
  void cut() {
    if (!word_.empty()) out_->add_arguments(separator() + word_);
  }

 private:
  enum class State { kBetween, kWord, kString, kJsonString };

  void read_between(char byte) {
    if (is_white_space(byte) || (byte == ':' && has_key_)) return;
    if (byte == '}' || byte == ']') return close();
    if (byte == ',') return supply_value();
    if (!wants_key_ && (byte == '{' || byte == '[')) return open(byte);
    word_ = byte;
    escaping_ = false;
    state_ = byte == '"' ? State::kJsonString : State::kWord;
  }

  void read_word(char byte) {
    const bool ends = byte == ',' || byte == closers_.back() || (wants_key_ && byte == ':');
    if (!ends) return word_.push_back(byte);
    end_word();
    read_between(byte);
  }

  void end_word() {
    const State kind = std::exchange(state_, State::kBetween);
    if (kind == State::kBetween) return;
    std::string text = std::exchange(word_, {});
    if (kind == State::kWord) text = std::string(without_outer_space(text));
    if (kind == State::kJsonString) text = json_unquoted(text).value_or(text);
    if (wants_key_) {
      out_->add_arguments(separator() + json_quoted(text) + ": ");
      wants_key_ = false;
      has_key_ = true;
      return;
    }
    if (kind == State::kString) {
      out_->add_arguments("\"");
    } else {
      begin_value(kind == State::kWord ? gemma_word_as_json(text) : json_quoted(text));
    }
    end_value();
  }

  void write_escaped(std::string_view text) {
    std::string escaped;
    append_json_escaped(text, escaped);
    out_->add_arguments(escaped);
  }

  std::string separator() const { return is_first_ || has_key_ ? "" : ", "; }

  void begin_value(std::string_view json) {
    out_->add_arguments(separator().append(json));
    has_key_ = false;
  }

  void end_value() {
    is_first_ = false;
    wants_key_ = closers_.ends_with('}');
  }

  /// Gives null to a key that has no value.
  void supply_value() {
    if (!has_key_) return;
    begin_value("null");
    end_value();
  }

  void open(char bracket) {
    begin_value({&bracket, 1});
    closers_ += bracket == '{' ? '}' : ']';
    is_first_ = true;
    wants_key_ = bracket == '{';
  }

  void close() {
    supply_value();
    out_->add_arguments({&closers_.back(), 1});
    closers_.pop_back();
    end_value();
  }

  AnswerWriter* out_;
  State state_ = State::kBetween;
  std::string closers_;     // Of the open objects and lists, the innermost last.
  bool is_first_ = true;    // The innermost has no member yet.
  bool wants_key_ = false;  // What comes next, or is being read, is a key.
  bool has_key_ = false;    // A key has been written, and its value has not begun.
  std::string word_;        // A key, or a value that cannot be passed on before its end.
  bool escaping_ = false;
};

class GemmaCallParser : public CallParser {
 public:
  GemmaCallParser(bool held, AnswerWriter& out) : held_(held), out_(&out) {}

  void push(char byte) override {
    if (arguments_) return read_arguments(byte);
    withheld_.empty() ? read_text(byte) : read_name(byte);
  }

  void finish(bool cut) override {
    if (arguments_) {
      for (const char byte : scanner_.release()) push_to_arguments(byte);
      if (arguments_ && cut) return arguments_->cut();
      if (arguments_) end_call();
    }
    // Drop the partial closing tag of a complete call, where the output was cut inside it.
    if (cut && after_call_ && marker::kGemmaCallEnd.starts_with(scanner_.withheld())) return;
    out_->add_text(std::exchange(withheld_, {}) + scanner_.release());
  }

 private:
  static constexpr std::string_view kOpening = "<|tool_call>call:";

  void read_text(char byte) {
    static constexpr std::string_view kTags[] = {kOpening, marker::kGemmaCallEnd};
    std::string plain;
    const std::string_view found = scanner_.push(byte, kTags, plain);
    out_->add_text(plain);
    after_call_ &= is_blank(plain);
    if (found.empty()) return;
    const bool follows_call = std::exchange(after_call_, false);
    if (found == kOpening && (held_ || !out_->is_in_code())) {
      withheld_ = found;
    } else if (found != kOpening && follows_call) {
      out_->close_markup();
    } else {
      out_->add_text(found);
    }
  }

  void read_name(char byte) {
    const std::string_view name =
        without_outer_space(std::string_view(withheld_).substr(kOpening.size()));
    if (byte == '{' && !name.empty()) {
      out_->begin_call(std::string(name));
      arguments_.emplace(*out_);
      withheld_.clear();
    } else if (byte == '<' || byte == '{' || byte == '\n' ||
               withheld_.size() > kOpening.size() + kMaxToolNameBytes) {
      out_->add_text(std::exchange(withheld_, {}));
      read_text(byte);
    } else {
      withheld_ += byte;
    }
  }

  void read_arguments(char byte) {
    static constexpr std::string_view kTags[] = {marker::kGemmaQuote, marker::kGemmaCallEnd};
    std::string plain;
    const std::string_view found =
        scanner_.push(byte, std::span(kTags).first(arguments_->is_in_string() ? 1 : 2), plain);
    for (const char each : plain) push_to_arguments(each);
    if (found == marker::kGemmaQuote) arguments_->push_quote();
    if (found != marker::kGemmaCallEnd) return;
    end_call();
    after_call_ = false;
    out_->close_markup();
  }

  /// No tag holds a bracket, so the one that completes the call is the last byte that was read.
  void push_to_arguments(char byte) {
    arguments_->push(byte);
    if (arguments_->is_complete()) end_call();
  }

  void end_call() {
    arguments_->close_all();
    arguments_.reset();
    out_->end_call();
    after_call_ = true;
  }

  bool held_;
  AnswerWriter* out_;
  MarkerScanner scanner_;
  std::string withheld_;  // The opening and the name of what is not yet known to be a call.
  std::optional<GemmaArguments> arguments_;
  bool after_call_ = false;  // Only white space has followed the last call's arguments.
};

}  // namespace

std::unique_ptr<CallParser> make_gemma_call_parser(bool held, AnswerWriter& out) {
  return std::make_unique<GemmaCallParser>(held, out);
}

}  // namespace foveal
