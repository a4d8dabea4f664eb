#include "chat/output/parsers/reply_parser.h"

#include <climits>
#include <utility>

#include "chat/output/parsers/markers.h"

namespace foveal {
namespace {

/// Held calls need no limit here, since their grammar ends the answer itself.
int max_calls_of(const ReplySyntax& syntax, const ReplyReading& reading) {
  if (!syntax.calls) return 0;
  return syntax.parallel_calls || reading.calls_are_held ? INT_MAX : 1;
}

}  // namespace

ReplyParser::ReplyParser(const ReplySyntax& syntax, const ReplyReading& reading,
                         std::optional<StopMatcher> stops)
    : splitter_(syntax, reading),
      sets_reasoning_apart_(reading.reasoning == ReplyReading::Reasoning::kSetApart),
      stops_(std::move(stops)),
      writer_(max_calls_of(syntax, reading)) {
  if (syntax.calls) {
    calls_ = make_call_parser(*syntax.calls, syntax.tools, reading.calls_are_held, writer_);
  }
}

void ReplyParser::push(std::string_view text, bool may_stop) {
  may_stop_ = may_stop;
  splitter_.push(text);
  read_split_text();
}

void ReplyParser::finish(bool cut) {
  splitter_.finish(cut);
  read_split_text();
  if (stops_ && !stop_) {
    std::string withheld;
    stops_->finish(withheld);
    read_answer(withheld);
  }
  if (calls_) calls_->finish(cut || stop_);
  writer_.finish();
}

void ReplyParser::take(ChoiceDelta& delta) {
  delta.reasoning = std::exchange(reasoning_, {});
  if (sets_reasoning_apart_) delta.reasoning_tokens = splitter_.take_reasoning_tokens();
  writer_.take(delta);
}

void ReplyParser::read_split_text() {
  const std::string reasoning = splitter_.take_reasoning();
  if (sets_reasoning_apart_) {
    reasoning_ += reasoning;
  } else {
    writer_.add_text(reasoning);
  }
  if (splitter_.has_answer_tags()) writer_.set_closing_tag(marker::kAnswerEnd);

  const std::string answer = splitter_.take_answer();
  if (stop_ || has_last_call()) return;
  if (!stops_) return read_answer(answer);
  std::string passed;
  stop_ = stops_->push(answer, may_stop_, passed);
  read_answer(passed);
}

void ReplyParser::read_answer(std::string_view text) {
  if (!calls_) return writer_.add_text(text);
  for (const char byte : text) calls_->push(byte);
}

}  // namespace foveal
