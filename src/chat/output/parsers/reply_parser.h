#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "chat/output/parsers/reasoning_splitter.h"
#include "chat/output/parsers/reply_syntax.h"
#include "chat/output/stop_matcher.h"

namespace foveal {

/// Splits one output into reasoning, text and tool calls as it comes, in time linear in its length.
/// No split of the output changes the sum of the results.
class ReplyParser {
 public:
  /// `syntax` must outlive it. `stops` is given the answer, calls included, and nothing before it.
  ReplyParser(const ReplySyntax& syntax, const ReplyReading& reading,
              std::optional<StopMatcher> stops = std::nullopt);
  ReplyParser(const ReplyParser&) = delete;
  ReplyParser& operator=(const ReplyParser&) = delete;

  /// `text` is whole characters. Unless `may_stop`, stop strings that it completes are passed over.
  void push(std::string_view text, bool may_stop = true);

  /// Marks the end of a token, so that those of the reasoning can be counted.
  void end_token() { splitter_.end_token(); }

  /// `cut`: the model had more to say.
  void finish(bool cut);

  /// Sets `delta`'s reasoning, its count of tokens, text and calls to what has been settled since
  /// the last time.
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
