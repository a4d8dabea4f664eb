#pragma once

#include <memory>
#include <optional>
#include <string>

#include "chat/output/parsers/reply_syntax.h"

namespace foveal {

/// Decides whether a `<tool_call>` inside reasoning is real or only quoted. Some models call
/// without closing the reasoning, or close it afterwards; others sketch a call and go on thinking.
/// So the calls are real only if nothing but `</think>` follows them.
class CallInReasoning {
 public:
  /// `syntax` must have `calls` set, and outlive it.
  explicit CallInReasoning(const ReplySyntax& syntax);

  /// Returns false once the tag is known to be quoted. Push every byte, the tag's own included.
  bool push(char byte);

  /// Returns the text of the calls, or nothing if they are only quoted. Call it at the end.
  std::optional<std::string> finish(bool cut);

  /// All that was pushed.
  const std::string& text() const { return text_; }

 private:
  bool may_be_meant();

  std::string_view closer_;
  AnswerWriter writer_;
  std::unique_ptr<CallParser> parser_;
  std::string text_;
  std::string after_calls_;  // The text outside the calls, without white space.
};

}  // namespace foveal
