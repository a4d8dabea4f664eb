#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/types.h"

namespace foveal {

class Grammar;

/// The reasoning that opens an output, as far as sampling must know of it.
struct ReasoningPhase {
  /// If not empty, the prompt left reasoning unopened: the output reasons only if, white space
  /// aside, it starts with these tokens, and a grammar allows that beside its own first tokens.
  std::vector<TokenId> opener;
  std::vector<TokenId> closer;  // These tokens in a row end it, and belong to it.
  /// Any one of these ends it too, but belongs to the answer, such as `<tool_call>`.
  std::vector<TokenId> answer_openers;
  std::optional<int> budget;          // After this many tokens of reasoning,
  std::vector<TokenId> forced_close;  // these are forced. They end with `closer`.
};

/// How to continue one prompt, once. Stop strings are not here: they are matched on text, off the
/// engine thread, and end a request by cancelling it.
struct SamplingParams {
  int max_tokens = 16;  // 0 only scores the prompt.
  int min_tokens = 0;   // Until then the stop and end tokens are banned.
  float temperature = 1;
  float top_p = 1;
  int top_k = 0;  // 0: off.
  float min_p = 0;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  std::optional<uint64_t> seed;  // If unset, the engine draws one from its own seed.
  std::vector<std::pair<TokenId, float>> logit_bias;
  std::vector<TokenId> allowed_token_ids;  // Empty: all.
  std::vector<TokenId> stop_token_ids;
  bool ignore_eos = false;
  std::optional<int> logprobs;         // How many likeliest tokens to report beside the chosen one.
  std::optional<int> prompt_logprobs;  // The same for the prompt, which then reads no cache.
  std::shared_ptr<const Grammar> grammar;   // Binds all of the output that follows the reasoning.
  std::optional<ReasoningPhase> reasoning;  // Unset if the output is all answer.
  bool grammar_binds_reasoning = false;     // The grammar applies from the first token even so.
  int64_t priority = 0;                     // Lower runs first, under the priority policy.
};

}  // namespace foveal
