#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/output/call_parser.h"

namespace foveal {

/// Where a prompt leaves the reasoning of the output that continues it.
enum class ReasoningStart {
  kUnopened,  // The output reasons if it starts with the opening tag.
  kOpen,
  kClosed,
};

/// What to look for in a request's outputs.
struct ReplySyntax {
  bool reasoning = false;
  bool call_ends_reasoning = false;  // `<tool_call>` does, as well as the closing tag.
  bool answer_tags = false;          // The answer may be wrapped in `<answer>`.
  bool verbatim_answer = false;      // A grammar holds it, so nothing in it is a stray tag.

  std::optional<CallFormat> calls;
  bool parallel_calls = true;
  ToolSignatures tools;

  /// All that the parser must see, even where a tokenizer has it as a special token.
  std::vector<std::string_view> markers() const;
};

/// Splits one output into reasoning, text and tool calls as it comes, in time linear in its length.
/// No split of the output changes the sum of the results.
class ReplyParser {
 public:
  /// `syntax` must outlive it.
  ReplyParser(const ReplySyntax& syntax, ReasoningStart start);
  ReplyParser(const ReplyParser&) = delete;
  ReplyParser& operator=(const ReplyParser&) = delete;

  /// `text` is whole characters.
  void push(std::string_view text);

  /// `cut`: the model had more to say.
  void finish(bool cut);

  /// Sets `delta`'s reasoning, text and calls to what has been settled since the last time.
  void take(ChoiceDelta& delta);

  bool is_reasoning() const { return state_ == State::kReasoning; }
  bool has_whole_calls() const { return writer_.has_whole_calls(); }

 private:
  enum class State { kBeforeReasoning, kReasoning, kBeforeAnswer, kAnswer };

  void read(char byte);
  void read_before_reasoning(char byte);
  void read_reasoning(char byte);
  void read_before_answer(char byte);
  void add_reasoning(std::string_view text);
  void begin_answer(std::string text);

  const ReplySyntax* syntax_;
  State state_ = State::kAnswer;
  MarkerScanner scanner_;
  std::string space_;  // Withheld until it is known what it lies between.
  bool has_reasoning_ = false;
  bool in_answer_tags_ = false;
  std::string reasoning_;
  AnswerWriter writer_;
  std::unique_ptr<CallParser> calls_;  // Null if none are looked for.
};

}  // namespace foveal
