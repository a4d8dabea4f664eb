#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "prompt/prompt.h"
#include "prompt/sampling_params.h"
#include "scheduler/drafts/lookup.h"

namespace foveal {

using RequestId = uint64_t;

/// One sequence to generate. It was validated before admission and never changes.
struct Request {
  RequestId id = 0;
  std::shared_ptr<const Prompt> prompt;
  SamplingParams params;            // The seed is set; prompt and max_tokens fit the context.
  std::vector<TokenId> end_tokens;  // The model's; empty under `ignore_eos`.
  LookupTexts lookup_texts;
};

/// A token's log probability, with the likeliest tokens at its position.
struct Logprobs {
  struct Entry {
    TokenId token = 0;
    float logprob = 0;
  };

  Entry chosen;
  int rank = 0;  // Of the chosen token, from 1.
  /// Likeliest first. With `logprob_token_ids`: the chosen token, then the others that are listed.
  std::vector<Entry> top;
};

enum class FinishReason {
  kEndToken,   // The last token is one of the model's end tokens.
  kStopToken,  // The last token is one of `stop_token_ids`.
  kLength,
  kCancelled,
  kError,
};

/// What a request gained since its last update: at most one token, however many its step gave.
struct RequestUpdate {
  struct Times {
    std::chrono::steady_clock::time_point admitted;
    std::chrono::steady_clock::time_point first_step;  // Once there has been one.
    std::chrono::steady_clock::time_point now;
  };

  RequestId id = 0;
  std::vector<TokenId> tokens;
  std::vector<Logprobs> logprobs;  // One for each token, if asked for.
  /// If asked for: one for each prompt token but the first, all in the request's first update.
  std::vector<Logprobs> prompt_logprobs;
  std::vector<float> pooled;           // In the only update of a request that pools.
  int cached_tokens = 0;               // Prompt tokens served from the cache when it first ran.
  int preemptions = 0;                 // So far.
  bool is_predicted = false;           // Its token is one more of the request's prediction.
  std::optional<FinishReason> finish;  // Set in the last update, of which there is exactly one.
  std::string error;                   // With kError.
  /// With kError: the kind of the request's own fault. Unset if the fault is the engine's.
  std::optional<RequestError::Kind> refusal;
  bool is_corrupted = false;       // With kError: its logits were not finite.
  std::optional<int> failed_item;  // With a refusal: the prompt's media that did not decode.
  Times times;                     // Set by the engine.
  int replica = 0;                 // The data-parallel rank that runs it; also set by the engine.
};

}  // namespace foveal
