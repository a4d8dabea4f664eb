#include "chat/output/parsers/call_in_reasoning.h"

#include <algorithm>
#include <climits>
#include <iterator>

namespace foveal {

CallInReasoning::CallInReasoning(const ReplySyntax& syntax)
    : closer_(syntax.thinking.closer),
      writer_(INT_MAX),
      parser_(make_call_parser(*syntax.calls, syntax.tools, false, writer_)) {}

bool CallInReasoning::push(char byte) {
  text_ += byte;
  parser_->push(byte);
  return may_be_meant();
}

std::optional<std::string> CallInReasoning::finish(bool cut) {
  const size_t closer = text_.rfind(closer_);
  // An unfinished call with `</think>` inside it was only quoted, and has swallowed the answer.
  if (writer_.is_in_call() && closer != std::string::npos) return std::nullopt;
  parser_->finish(cut);
  writer_.finish();
  if (!may_be_meant() || writer_.calls() == 0) return std::nullopt;
  return after_calls_ == closer_ ? text_.substr(0, closer) : text_;
}

bool CallInReasoning::may_be_meant() {
  ChoiceDelta delta;
  writer_.take(delta);
  if (!after_calls_.empty() && !delta.tool_calls.empty()) return false;
  std::ranges::remove_copy_if(delta.text, std::back_inserter(after_calls_), is_white_space);
  return closer_.starts_with(after_calls_);
}

}  // namespace foveal
