#include "chat/output/reply_parser.h"

#include <climits>
#include <utility>

#include "chat/output/markers.h"

namespace foveal {
namespace {

int max_calls_of(const ReplySyntax& syntax) {
  if (!syntax.calls) return 0;
  return syntax.parallel_calls ? INT_MAX : 1;
}

}  // namespace

std::vector<std::string_view> ReplySyntax::markers() const {
  std::vector<std::string_view> all;
  if (reasoning) all = {marker::kThink, marker::kThinkEnd};
  if (answer_tags) all.insert(all.end(), {marker::kAnswer, marker::kAnswerEnd});
  if (calls == CallFormat::kLlamaJson) {
    all.push_back(marker::kPythonTag);
  } else if (calls) {
    all.insert(all.end(), {marker::kCall, marker::kCallEnd});
  }
  return all;
}

ReplyParser::ReplyParser(const ReplySyntax& syntax, ReasoningStart start)
    : syntax_(&syntax), writer_(max_calls_of(syntax)) {
  if (syntax.calls) {
    calls_ = syntax.calls == CallFormat::kQwenXml
                 ? make_xml_call_parser(syntax.tools, writer_)
                 : make_json_call_parser(*syntax.calls, syntax.tools, writer_);
  }
  if (syntax.reasoning && start != ReasoningStart::kClosed) {
    state_ = start == ReasoningStart::kOpen ? State::kReasoning : State::kBeforeReasoning;
  }
}

void ReplyParser::push(std::string_view text) {
  for (const char byte : text) read(byte);
}

void ReplyParser::finish(bool cut) {
  if (state_ == State::kReasoning) {
    add_reasoning(scanner_.release());
  } else if (state_ != State::kAnswer) {
    begin_answer(space_);
  }
  if (calls_) calls_->finish(cut);
  writer_.finish();
}

void ReplyParser::take(ChoiceDelta& delta) {
  delta.reasoning = std::exchange(reasoning_, {});
  writer_.take(delta);
}

void ReplyParser::read(char byte) {
  switch (state_) {
    case State::kBeforeReasoning:
      return read_before_reasoning(byte);
    case State::kReasoning:
      return read_reasoning(byte);
    case State::kBeforeAnswer:
      return read_before_answer(byte);
    case State::kAnswer:
      return calls_ ? calls_->push(byte) : writer_.add_text({&byte, 1});
  }
}

void ReplyParser::read_before_reasoning(char byte) {
  const size_t checked = space_.size();
  const bool opens = !scanner_.push(byte, {&marker::kThink, 1}, space_).empty();
  if (space_.find_first_not_of(kWhiteSpace, checked) != std::string::npos) {
    return begin_answer(space_);
  }
  if (opens) state_ = State::kReasoning;
}

void ReplyParser::read_reasoning(char byte) {
  static constexpr std::string_view kTags[] = {marker::kThink, marker::kThinkEnd, marker::kCall};
  std::string plain;
  const std::string_view found =
      scanner_.push(byte, std::span(kTags).first(syntax_->call_ends_reasoning ? 3 : 2), plain);
  add_reasoning(plain);
  if (found.empty() || found == marker::kThink) return;

  space_.clear();
  state_ = State::kBeforeAnswer;
  if (!syntax_->verbatim_answer) writer_.drop(marker::kThinkEnd);
  if (found == marker::kCall) begin_answer(std::string(found));
}

/// Drops the blank lines and the tags that lie between the reasoning and the answer.
void ReplyParser::read_before_answer(char byte) {
  static constexpr std::string_view kTags[] = {marker::kThinkEnd, marker::kAnswer};
  const size_t tags = syntax_->verbatim_answer ? 0 : syntax_->answer_tags ? 2 : 1;
  const size_t checked = space_.size();
  const std::string_view found = scanner_.push(byte, std::span(kTags).first(tags), space_);
  if (space_.find_first_not_of(kWhiteSpace, checked) != std::string::npos) {
    return begin_answer(space_);
  }
  if (byte == '\n' || !found.empty()) space_.clear();
  if (found == marker::kAnswer && !std::exchange(in_answer_tags_, true)) {
    writer_.drop(marker::kAnswerEnd);
  }
}

/// White space at either end of the reasoning is layout, and is dropped.
void ReplyParser::add_reasoning(std::string_view text) {
  for (const char byte : text) {
    if (is_white_space(byte)) {
      space_ += byte;
      continue;
    }
    if (std::exchange(has_reasoning_, true)) reasoning_ += space_;
    space_.clear();
    reasoning_ += byte;
  }
}

void ReplyParser::begin_answer(std::string text) {
  text += scanner_.release();
  state_ = State::kAnswer;
  push(text);
}

}  // namespace foveal
