#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/output/parsers/reasoning_tags.h"
#include "chat/output/parsers/reply_parser.h"
#include "chat/request/generation_params.h"
#include "prompt/prompt.h"

namespace foveal {

/// How one request's outputs are constrained and parsed. Its choices share it.
struct OutputPlan {
  /// Present if the request's grammar was built for its tool calls.
  struct CallGrammars {
    std::optional<GrammarSpec> answer;  // The constraint that the caller wrote.
    bool answer_binds_calls = false;    // The output must match it and the call grammar.
    bool holds_lax_tools = false;       // A forced call constrains a tool that is not strict.
  };

  ReplySyntax syntax;
  ReplySyntax reasoning_only{.reasoning =
                                 true};  // For output that is read only for its stop strings.
  std::vector<TokenId> marker_tokens;    // Never skipped, even if special.
  const ReasoningTags* reasoning_tags = nullptr;  // Null if reasoning makes no difference.
  std::optional<CallGrammars> call_grammars;

  bool is_parsed() const { return syntax.reasoning || syntax.calls; }

  ReasoningStart start_after(const Prompt& prompt) const;

  /// Returns what the sampler must know of the reasoning; nothing without a grammar or budget.
  std::optional<ReasoningPhase> phase(ReasoningStart start, const GenerationParams& params) const;
};

}  // namespace foveal
