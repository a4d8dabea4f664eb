#pragma once

#include <memory>
#include <optional>
#include <string>

#include "chat/output/parsers/reply_syntax.h"

namespace foveal {

/// Judges a `<tool_call>` inside reasoning. Some models make their calls without closing the
/// reasoning, or close it after them; others draft a call and go on thinking. So the calls are
/// meant only if nothing follows them but the closing tag.
class CallInReasoning {
 public:
  /// `syntax` looks for calls, and must outlive it.
  explicit CallInReasoning(const ReplySyntax& syntax);

  /// Takes the output from the tag's first byte on. Returns false once the tag is known as quoted.
  bool push(char byte);

  /// At the end of the output: the text of the calls, or nothing if they are only quoted.
  std::optional<std::string> finish(bool cut);

  /// All that was pushed.
  const std::string& text() const { return text_; }

 private:
  bool may_be_meant();

  AnswerWriter writer_;
  std::unique_ptr<CallParser> parser_;
  std::string text_;
  std::string after_calls_;  // The text that they leave, without white space.
};

}  // namespace foveal
