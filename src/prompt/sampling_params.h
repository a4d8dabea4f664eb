#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/types.h"

namespace foveal {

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
};

}  // namespace foveal
