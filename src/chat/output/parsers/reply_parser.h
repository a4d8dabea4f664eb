#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "chat/output/parsers/reasoning_splitter.h"
#include "chat/output/parsers/reply_syntax.h"
#include "chat/output/stop_matcher.h"

namespace foveal {

/// Splits one output into reasoning, text and tool calls as it streams, in linear time. The sum of
/// the results does not depend on how the output is cut into pieces.
class ReplyParser {
 public:
  /// `syntax` must outlive it. `stops` sees the answer, calls included, but not the reasoning.
  ReplyParser(const ReplySyntax& syntax, const ReplyReading& reading,
              std::optional<StopMatcher> stops = std::nullopt);
  ReplyParser(const ReplyParser&) = delete;
  ReplyParser& operator=(const ReplyParser&) = delete;

  /// `text` is whole characters. Unless `may_stop`, stop strings that it completes are passed over.
  void push(std::string_view text, bool may_stop = true);

  /// Marks the end of a token, so that those of the reasoning can be counted.
  void end_token() { splitter_.end_token(); }

  /// `cut`: the output was cut off, as by `max_tokens` or a stop string.
  void finish(bool cut);

  /// Moves the reasoning, its token count, text and calls settled since the last call to `delta`.
  void take(ChoiceDelta& delta);

  /// The stop string that the answer ends at, or null. Text after it is not read.
  const std::string* stop() const { return stop_; }
  /// Whether the answer has the one call that it may have. Text after that is not read.
  bool has_last_call() const { return writer_.is_over(); }

  bool is_in_answer() const { return splitter_.is_in_answer(); }
  bool is_in_call() const { return writer_.is_in_call() || splitter_.is_in_call(); }
  bool has_whole_calls() const { return writer_.has_whole_calls(); }

 private:
  void read_split_text();
  void read_answer(std::string_view text);

  ReasoningSplitter splitter_;
  bool sets_reasoning_apart_;
  std::optional<StopMatcher> stops_;
  bool may_stop_ = true;
  const std::string* stop_ = nullptr;
  std::string reasoning_;
  AnswerWriter writer_;
  std::unique_ptr<CallParser> calls_;  // Null if none are looked for.
};

}  // namespace foveal
