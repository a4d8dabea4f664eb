#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cache/encoder_cache.h"
#include "cache/sequence_pages.h"
#include "cache/token_chain.h"
#include "scheduler/request.h"
#include "scheduler/step.h"

namespace foveal {

/// The most tokens that a request ever has in the cache: its last token is never read.
int most_cached_tokens(const Prompt& prompt, int max_tokens);

/// The prompt's spans that end past `index`.
std::span<const MediaSpan> spans_past(const Prompt& prompt, int index);

/// Names the prompt's prefixes as the cache does: by salt, tokens and media.
TokenChain chain_of(const Prompt& prompt, int block_tokens);

/// A request inside the scheduler, from its arrival to its end.
class Sequence {
 public:
  /// What it holds from an admission until it ends or is preempted.
  struct Run {
    int row = 0;
    std::unique_ptr<SequencePages> pages;
    std::vector<int> snapshot_points;
    /// Its items in the step being planned. Between steps, at most the one it is partway through.
    std::vector<EncoderCache::Entry*> pins;
    int steps_in_flight = 0;
    int samples_in_flight = 0;
    bool has_sampled = false;
    bool published = false;  // It has had finite logits for all that it was admitted with.
  };

  /// `chain` is that of the request's prompt.
  Sequence(std::shared_ptr<const Request> request, uint64_t arrival, TokenChain chain);

  const Request& request() const { return *request_; }
  const Prompt& prompt() const { return *request_->prompt; }
  /// Unique, and rising in the order of arrival.
  uint64_t arrival() const { return arrival_; }
  /// Lower runs first.
  int64_t priority() const { return request_->params.priority; }
  /// The prompt and the output so far.
  const TokenChain& chain() const { return chain_; }

  /// The tokens that a step could compute up to now, one that is still being sampled included.
  int ready_tokens() const;
  int final_tokens() const { return most_cached_tokens(prompt(), request_->params.max_tokens); }
  /// The longest prefix that it may take from the cache.
  int cache_limit() const;

  int cached_tokens() const { return cached_tokens_.value_or(0); }
  /// Records a hit. False if this is not its first run, which alone counts.
  bool note_cached_tokens(int tokens);

  /// Takes the pages to compute up to `end`, and describes that step but for its media.
  SequenceStep plan_step(int end);

  /// Takes the finite result of its oldest step in flight, which computed up to `end`.
  std::optional<RequestUpdate> take_result(SequenceResult result, int end);

  std::optional<Run> run;

 private:
  int unscored_tokens() const;
  std::optional<FinishReason> finish_after(TokenId token) const;

  std::shared_ptr<const Request> request_;
  uint64_t arrival_;
  TokenChain chain_;
  std::optional<int> cached_tokens_;
  int scored_tokens_ = 0;
  std::vector<Logprobs> scores_;  // Until the first update takes them.
};

}  // namespace foveal
