#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "chat/output/parsers/call_parser.h"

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
  bool verbatim_answer = false;      // A grammar holds it, so nothing in it is a stray tag.

  std::optional<CallFormat> calls;
  bool parallel_calls = true;
  ToolSignatures tools;

  /// The tags that reach the parser, and the client if they are only quoted, even where a tokenizer
  /// has them as special tokens.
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
  /// A grammar holds the calls. It starts at a `<tool_call>` that starts a line of the reasoning.
  bool calls_are_held = false;
  /// The engine acts on the first `</think>`, for a grammar or a budget, so none is only quoted.
  bool first_closer_ends = false;
};

}  // namespace foveal
