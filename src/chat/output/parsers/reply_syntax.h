#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "chat/output/parsers/call_parser.h"
#include "chat/output/parsers/markers.h"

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
  bool call_ends_reasoning = false;  // A call may take the place of the closing tag.
  bool answer_tags = false;          // The answer may be wrapped in `<answer>`.
  bool verbatim_answer = false;      // It is under a grammar, so no tag in it is dropped.

  std::optional<CallFormat> calls;
  bool parallel_calls = true;
  ToolSignatures tools;
  marker::ThinkingTags thinking;

  /// Returns the tags that `skip_special_tokens` must not remove: the parser needs them, and passes
  /// on those that are only quoted.
  std::vector<std::string_view> markers() const;
};

/// How one output is read.
struct ReplyReading {
  /// What becomes of the reasoning and of the markup round it.
  enum class Reasoning {
    kSetApart,
    kInText,             // The text is the output as written,
    kInTextWithoutTags,  // or without the tags, which are special tokens that the caller skips.
  };

  ReasoningStart start = ReasoningStart::kUnopened;
  Reasoning reasoning = Reasoning::kSetApart;
  /// A grammar constrains the calls. It starts at a `<tool_call>` that opens a line of reasoning.
  bool calls_are_held = false;
  /// The first `</think>` is always real, because the sampler acts on it for a grammar or a budget.
  bool first_closer_ends = false;
};

}  // namespace foveal
