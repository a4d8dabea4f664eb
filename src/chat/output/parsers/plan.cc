#include "chat/output/parsers/plan.h"

namespace foveal {

ReasoningStart OutputPlan::start_after(const Prompt& prompt) const {
  return reasoning_tags ? reasoning_tags->start_after(prompt.tokens) : ReasoningStart::kClosed;
}

std::optional<ReasoningPhase> OutputPlan::phase(ReasoningStart start,
                                                const GenerationParams& params) const {
  const bool matters = params.sampling.grammar || params.thinking_token_budget;
  if (!matters || start == ReasoningStart::kClosed) return std::nullopt;
  ReasoningPhase phase =
      reasoning_tags->phase(start == ReasoningStart::kOpen, syntax.call_ends_reasoning);
  phase.budget = params.thinking_token_budget;
  return phase;
}

}  // namespace foveal
