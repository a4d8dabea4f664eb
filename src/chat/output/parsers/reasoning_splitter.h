#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "chat/output/parsers/call_in_reasoning.h"
#include "chat/output/parsers/code_tracker.h"
#include "chat/output/parsers/marker_scanner.h"
#include "chat/output/parsers/reply_syntax.h"

namespace foveal {

/// Splits one output into reasoning and answer. A tag that may be only quoted is *doubted*: it is
/// withheld, with all that follows it, until the rest of the output shows whether it is real.
class ReasoningSplitter {
 public:
  /// `syntax` must outlive it.
  ReasoningSplitter(const ReplySyntax& syntax, const ReplyReading& reading);

  void push(std::string_view text);

  /// `cut`: the output was cut off, as by `max_tokens` or a stop string.
  void finish(bool cut);

  /// Each returns what was settled since its last call. All reasoning comes before any answer.
  std::string take_reasoning() { return std::exchange(reasoning_, {}); }
  std::string take_answer() { return std::exchange(answer_, {}); }
  int take_reasoning_tokens() { return std::exchange(settled_tokens_, 0); }

  /// Marks the end of a token, so that those of the reasoning can be counted.
  void end_token();

  bool is_in_answer() const { return state_ == State::kAnswer; }
  bool is_in_call() const { return state_ == State::kInCall; }
  /// Whether the answer began with `<answer>`.
  bool has_answer_tags() const { return has_answer_tags_; }

 private:
  enum class State {
    kBeforeReasoning,
    kChannelName,
    kReasoning,
    kAfterCloser,  // What follows a `</think>` tells whether it may be quoted.
    kInCall,
    kBeforeAnswer,
    kAnswer,
  };

  void read(char byte);
  void read_before_reasoning(char byte);
  void read_channel_name(char byte);
  void end_channel_name();
  void read_reasoning(char byte);
  void read_call_tag();
  void read_after_closer(char byte);
  void read_before_answer(char byte);
  void take_call_as_reasoning();
  void take_doubt_as_reasoning();
  void end_reasoning();
  void begin_answer(std::string text);
  void add_reasoning(std::string_view text);
  void add_layout(std::string_view text);
  void add_tag(std::string_view tag);

  const ReplySyntax* syntax_;
  ReplyReading reading_;
  State state_ = State::kAnswer;
  MarkerScanner scanner_;
  std::string space_;  // White space, withheld until the next text shows whether to keep it.
  std::string channel_name_;
  std::string reasoning_;
  std::string answer_;
  bool has_reasoning_ = false;
  bool may_open_ = true;  // The output has not written `<think>` yet.
  bool has_answer_tags_ = false;
  char previous_ = '\n';  // The last byte of the reasoning.

  CodeTracker code_;
  bool in_example_ = false;  // A line of the reasoning has started with `<think>`, not yet closed.
  std::string after_closer_;
  std::string doubted_;  // From a doubted `</think>` on. It is real if no surer one comes.
  bool doubt_is_enclosed_ = false;  // The same byte, such as a backtick, is on both its sides.
  std::unique_ptr<CallInReasoning> call_;
  bool calls_are_quoted_ = false;  // While the text of `call_` is read again.

  bool was_reasoning_ = false;  // At the end of the last token.
  int doubted_tokens_ = 0;
  int settled_tokens_ = 0;
};

}  // namespace foveal
