#include "chat/output/parsers/reasoning_splitter.h"

#include <optional>

#include "chat/output/parsers/markers.h"

namespace foveal {
namespace {

/// Returns whether a `</think>` between the byte `before` and the text `after` reads as quoted in a
/// sentence; nothing if it takes another byte to tell.
std::optional<bool> may_be_quoted(char before, std::string_view after) {
  if (after == "`" || (after == "\n" && before == ' ')) return std::nullopt;
  if (after == "\n\n" || (after == "``" && before != '`')) return false;
  constexpr std::string_view kNoStartOfAnswer = " ,.;:)`'\"";
  return before == ' ' || kNoStartOfAnswer.find(after.front()) != std::string_view::npos;
}

}  // namespace

ReasoningSplitter::ReasoningSplitter(const ReplySyntax& syntax, const ReplyReading& reading)
    : syntax_(&syntax), reading_(reading) {
  const bool is_channel = !syntax.thinking.channel.empty();
  reading_.first_closer_ends |= is_channel;
  // Gemma may open a channel although its prompt has closed an empty one.
  const bool may_reopen = is_channel && !syntax.verbatim_answer;
  if (syntax.reasoning && (reading.start != ReasoningStart::kClosed || may_reopen)) {
    was_reasoning_ = reading.start == ReasoningStart::kOpen;
    state_ = was_reasoning_ ? State::kReasoning : State::kBeforeReasoning;
  }
}

void ReasoningSplitter::push(std::string_view text) {
  for (const char byte : text) read(byte);
}

void ReasoningSplitter::finish(bool cut) {
  if (state_ == State::kChannelName) end_channel_name();
  if (state_ == State::kInCall) {
    const std::optional<std::string> calls = call_->finish(cut);
    calls ? begin_answer(*calls) : take_call_as_reasoning();
  }
  if (state_ == State::kAfterCloser) end_reasoning();
  if (state_ == State::kReasoning) {
    add_reasoning(scanner_.release());
    if (doubted_.empty() || (cut && doubt_is_enclosed_)) return take_doubt_as_reasoning();
    after_closer_ = std::exchange(doubted_, {}).substr(syntax_->thinking.closer.size());
    doubted_tokens_ = 0;
    end_reasoning();
  }
  if (state_ != State::kAnswer) begin_answer(space_);
}

void ReasoningSplitter::end_token() {
  const bool is_reasoning =
      state_ == State::kReasoning || state_ == State::kInCall || state_ == State::kChannelName;
  if (std::exchange(was_reasoning_, is_reasoning || state_ == State::kAfterCloser)) {
    if ((state_ == State::kReasoning && doubted_.empty()) || state_ == State::kChannelName) {
      ++settled_tokens_;
    } else if (is_reasoning) {
      ++doubted_tokens_;
    }
  }
}

void ReasoningSplitter::read(char byte) {
  switch (state_) {
    case State::kBeforeReasoning:
      return read_before_reasoning(byte);
    case State::kChannelName:
      return read_channel_name(byte);
    case State::kReasoning:
      return read_reasoning(byte);
    case State::kAfterCloser:
      return read_after_closer(byte);
    case State::kInCall:
      if (!call_->push(byte)) take_call_as_reasoning();
      return;
    case State::kBeforeAnswer:
      return read_before_answer(byte);
    case State::kAnswer:
      answer_ += byte;
  }
}

void ReasoningSplitter::read_before_reasoning(char byte) {
  const size_t checked = space_.size();
  const std::string_view found = scanner_.push(byte, {&syntax_->thinking.opener, 1}, space_);
  if (!is_blank(std::string_view(space_).substr(checked))) return begin_answer(space_);
  if (found.empty()) return;
  add_layout(std::exchange(space_, {}));
  add_tag(found);
  may_open_ = false;
  state_ = syntax_->thinking.channel.empty() ? State::kReasoning : State::kChannelName;
}

void ReasoningSplitter::read_channel_name(char byte) {
  const std::string_view name = syntax_->thinking.channel;
  channel_name_ += byte;
  if (channel_name_ == name || !name.starts_with(channel_name_)) end_channel_name();
}

/// Drops the name, or what a closing tag or the output's end left of it. Other text is reasoning.
void ReasoningSplitter::end_channel_name() {
  std::string text = std::exchange(channel_name_, {});
  const bool meets_tag = text.ends_with(syntax_->thinking.closer.front());
  const size_t name_size = text.size() - (meets_tag ? 1 : 0);
  if (syntax_->thinking.channel.starts_with(text.substr(0, name_size))) {
    add_layout(text.substr(0, name_size));
    text.erase(0, name_size);
  }
  state_ = State::kReasoning;
  push(text);
}

void ReasoningSplitter::read_reasoning(char byte) {
  const std::string_view tags[] = {syntax_->thinking.opener, syntax_->thinking.closer,
                                   syntax_->thinking.call};
  std::string plain;
  const std::string_view found = scanner_.push(byte, tags, plain);
  add_reasoning(plain);
  code_.push(byte);
  if (found == syntax_->thinking.opener) {
    // Drop a `<think>` that only repeats the prompt's, or the model's own just before it.
    const bool repeats = std::exchange(may_open_, false) || space_.empty();
    const bool opens = repeats && !has_reasoning_ && doubted_.empty();
    in_example_ |= !opens && previous_ == '\n';
    opens ? add_tag(found) : add_reasoning(found);
    if (opens && !syntax_->thinking.channel.empty()) state_ = State::kChannelName;
  } else if (found == syntax_->thinking.closer) {
    state_ = State::kAfterCloser;
    if (reading_.first_closer_ends) end_reasoning();
  } else if (found == syntax_->thinking.call) {
    read_call_tag();
  }
}

void ReasoningSplitter::read_call_tag() {
  const bool is_quoted = !syntax_->call_ends_reasoning || !syntax_->calls || calls_are_quoted_ ||
                         !doubted_.empty() || (reading_.calls_are_held && previous_ != '\n');
  if (is_quoted) return add_reasoning(syntax_->thinking.call);
  if (reading_.calls_are_held) return begin_answer(std::string(syntax_->thinking.call));
  call_ = std::make_unique<CallInReasoning>(*syntax_);
  state_ = State::kInCall;
  push(syntax_->thinking.call);
}

void ReasoningSplitter::read_after_closer(char byte) {
  after_closer_ += byte;
  const std::optional<bool> is_doubted = std::exchange(in_example_, false) || code_.is_in_code()
                                             ? true
                                             : may_be_quoted(previous_, after_closer_);
  if (!is_doubted) return;
  if (!*is_doubted) return end_reasoning();

  const bool is_enclosed = previous_ == after_closer_.front();
  if (doubt_is_enclosed_ && !is_enclosed) take_doubt_as_reasoning();
  if (doubted_.empty()) doubt_is_enclosed_ = is_enclosed;
  doubted_ += syntax_->thinking.closer;
  previous_ = doubted_.back();
  ++doubted_tokens_;  // The tag's own.
  state_ = State::kReasoning;
  push(std::exchange(after_closer_, {}));
}

/// Drops the blank lines and the tags that lie between the reasoning and the answer.
void ReasoningSplitter::read_before_answer(char byte) {
  static constexpr std::string_view kTags[] = {"</think>\n", marker::kAnswer};
  const bool may_wrap = syntax_->answer_tags && !has_answer_tags_;
  const size_t tags = syntax_->verbatim_answer ? 0 : may_wrap ? 2 : 1;
  const size_t checked = space_.size();
  const std::string_view found = scanner_.push(byte, std::span(kTags).first(tags), space_);
  if (!is_blank(std::string_view(space_).substr(checked))) return begin_answer(space_);
  if (byte == '\n' || !found.empty()) add_layout(std::exchange(space_, {}));
  if (found == marker::kAnswer) {
    has_answer_tags_ = true;
  } else if (!found.empty()) {
    add_tag("</think>");
    add_layout("\n");
  }
}

void ReasoningSplitter::take_call_as_reasoning() {
  const std::unique_ptr<CallInReasoning> call = std::move(call_);
  settled_tokens_ += std::exchange(doubted_tokens_, 0);
  state_ = State::kReasoning;
  calls_are_quoted_ = true;
  push(call->text());
  calls_are_quoted_ = false;
}

void ReasoningSplitter::take_doubt_as_reasoning() {
  settled_tokens_ += std::exchange(doubted_tokens_, 0);
  doubt_is_enclosed_ = false;
  add_reasoning(std::exchange(doubted_, {}));
}

/// Ends the reasoning at the latest `</think>`, and rereads `after_closer_` as the answer.
void ReasoningSplitter::end_reasoning() {
  take_doubt_as_reasoning();
  space_.clear();
  add_tag(syntax_->thinking.closer);
  state_ = State::kBeforeAnswer;
  push(std::exchange(after_closer_, {}));
}

void ReasoningSplitter::begin_answer(std::string text) {
  answer_ = std::move(text) + scanner_.release();
  state_ = State::kAnswer;
}

/// Appends to `doubted_` if there is any, or to the reasoning, which is trimmed if it is set apart.
void ReasoningSplitter::add_reasoning(std::string_view text) {
  if (!text.empty()) previous_ = text.back();
  if (!doubted_.empty()) {
    doubted_ += text;
    return;
  }
  const bool trims = reading_.reasoning == ReplyReading::Reasoning::kSetApart;
  for (const char byte : text) {
    if (is_white_space(byte)) {
      (trims ? space_ : reasoning_) += byte;
      continue;
    }
    if (std::exchange(has_reasoning_, true)) reasoning_ += space_;
    space_.clear();
    reasoning_ += byte;
  }
}

void ReasoningSplitter::add_layout(std::string_view text) {
  if (reading_.reasoning != ReplyReading::Reasoning::kSetApart) reasoning_ += text;
}

void ReasoningSplitter::add_tag(std::string_view tag) {
  if (reading_.reasoning == ReplyReading::Reasoning::kInText) reasoning_ += tag;
}

}  // namespace foveal
