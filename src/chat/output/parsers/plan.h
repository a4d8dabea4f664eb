#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/output/parsers/reasoning_tags.h"
#include "chat/output/parsers/reply_parser.h"
#include "chat/request/generation_params.h"
#include "prompt/prompt.h"

namespace foveal {

/// How one request's outputs are held to a form, and read. Its choices share it.
struct OutputPlan {
  /// Set if the grammar is that of tool calls.
  struct CallGrammars {
    std::optional<GrammarSpec> answer;  // The constraint that the caller wrote.
    bool answer_binds_calls = false;    // It holds for the whole answer, beside that grammar.
    bool holds_lax_tools = false;       // Some schemas are held only because a call is forced.
  };

  ReplySyntax syntax;
  std::vector<TokenId> marker_tokens;             // Never skipped, even if special.
  const ReasoningTags* reasoning_tags = nullptr;  // Null if reasoning makes no difference.
  std::optional<CallGrammars> call_grammars;

  bool is_parsed() const { return syntax.reasoning || syntax.calls; }

  ReasoningStart start_after(const Prompt& prompt) const;

  /// What the engine must know of the reasoning, if anything.
  std::optional<ReasoningPhase> phase(ReasoningStart start, const GenerationParams& params) const;
};

}  // namespace foveal
