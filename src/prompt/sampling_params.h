#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/types.h"

namespace foveal {

class Grammar;

/// The most bytes of a prediction, and of a prompt's text layers, that are searched for drafts.
inline constexpr size_t kMaxLookupBytes = 1 << 20;

/// What the sampler must know of the reasoning that opens an output, for grammars and budgets.
struct ReasoningPhase {
  /// Empty if the prompt has opened the reasoning. Otherwise the output reasons only if it starts
  /// with these tokens, white space aside; a grammar allows them beside its own first tokens.
  std::vector<TokenId> opener;
  std::vector<TokenId> closer;  // These tokens in a row end it, and belong to it.
  /// Any one of these ends it too, but belongs to the answer, such as `<tool_call>`.
  std::vector<TokenId> answer_openers;
  std::optional<int> budget;          // After this many tokens of reasoning,
  std::vector<TokenId> forced_close;  // these are forced. They end with `closer`.
};

/// The sampling settings of one sequence. Stop strings are not here: they are matched on text, off
/// the engine thread, and end a request by cancelling it.
struct SamplingParams {
  int max_tokens = 16;  // 0 only scores the prompt.
  bool pools = false;   // With no tokens: the result is a pooling head's row for the last token.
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
  /// The output holds none of these runs of tokens: where it ends with all but the last token of
  /// one, that token is banned. Null if there are none; the choices of a request share them.
  std::shared_ptr<const std::vector<std::vector<TokenId>>> bad_words;
  int no_repeat_ngram_size = 0;  // No run of this many tokens comes twice in the output. 0: off.
  std::vector<TokenId> stop_token_ids;
  bool ignore_eos = false;
  std::optional<int> logprobs;  // How many likeliest tokens to report beside the chosen one.
  std::vector<TokenId> logprob_token_ids;  // With `logprobs`: these take the likeliest ones' place.
  std::optional<int> prompt_logprobs;      // The same for the prompt, which then reads no cache.
  std::shared_ptr<const Grammar> grammar;  // Constrains the output after the reasoning.
  std::optional<ReasoningPhase> reasoning;  // Unset if the output is all answer.
  bool grammar_binds_reasoning = false;     // It constrains the reasoning too.
  int64_t priority = 0;                     // Lower runs first, under the priority policy.
  /// What the caller expects the output to be. It is only searched for drafts.
  std::shared_ptr<const std::vector<TokenId>> prediction;
};

}  // namespace foveal
