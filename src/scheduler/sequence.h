#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cache/encoder_cache.h"
#include "cache/sequence_pages.h"
#include "cache/token_chain.h"
#include "scheduler/drafts/lookup.h"
#include "scheduler/request.h"
#include "scheduler/step.h"

namespace foveal {

/// The most tokens that a request ever has in the KV cache. Its last output token gets no KV.
int most_cached_tokens(const Prompt& prompt, int max_tokens);

/// The prompt's spans that end past `index`.
std::span<const MediaSpan> spans_past(const Prompt& prompt, int index);

/// Returns the chain that gives the prompt's prefix-cache keys: by salt, tokens and media.
TokenChain chain_of(const Prompt& prompt, int block_tokens);

/// A request inside the scheduler, from its arrival to its end.
class Sequence {
 public:
  /// What the sequence holds from its admission until it ends or is preempted.
  struct Run {
    int row = 0;
    std::unique_ptr<SequencePages> pages;
    std::vector<int> snapshot_points;
    /// Its media in the step being planned. Between steps, at most the item it is partway through.
    std::vector<EncoderCache::Entry*> pins;
    int steps_in_flight = 0;
    int samples_in_flight = 0;
    bool has_sampled = false;
    bool published = false;  // Its prefill has ended with finite logits.
  };

  /// `chain` must be `chain_of` the request's prompt, or a fork of it. `drafts` must outlive it.
  Sequence(std::shared_ptr<const Request> request, uint64_t arrival, TokenChain chain,
           const DraftConfig& drafts);

  const Request& request() const { return *request_; }
  const Prompt& prompt() const { return *request_->prompt; }
  /// Unique, and rising in the order of arrival.
  uint64_t arrival() const { return arrival_; }
  /// Lower runs first.
  int64_t priority() const { return request_->params.priority; }
  /// The prompt and the output so far.
  const TokenChain& chain() const { return chain_; }

  /// The length that the next step can compute up to, counting a token still being sampled.
  int ready_tokens() const;
  int final_tokens() const { return most_cached_tokens(prompt(), request_->params.max_tokens); }
  /// The longest prefix-cache hit that it can use: tokens whose logits it needs must be computed.
  int cache_limit() const;

  int cached_tokens() const { return cached_tokens_.value_or(0); }
  /// Records the first run's prefix-cache hit. Returns false, and ignores it, after a preemption.
  bool note_cached_tokens(int tokens);

  /// Returns the step that computes up to `end`, without its `media`, and allocates its pages.
  SequenceStep plan_step(int end);

  /// Applies the finite result of its oldest step, which ran up to `end` without its drafts, and
  /// appends an update for each token. There is none in mid-prefill.
  void take_result(SequenceResult result, int end, std::vector<RequestUpdate>& updates);

  /// Null if drafts are off, and until it has a token.
  const Lookup* lookup() const { return lookup_.get(); }
  int tokens_since_accepted_draft() const { return chain_.size() - accepted_draft_end_; }
  bool ends_output(TokenId token) const;

  std::optional<Run> run;
  int preemptions = 0;

 private:
  int unscored_tokens() const;
  bool take_token(TokenId token);
  std::optional<FinishReason> finish_after(TokenId token) const;

  std::shared_ptr<const Request> request_;
  uint64_t arrival_;
  TokenChain chain_;
  std::optional<int> cached_tokens_;
  int scored_tokens_ = 0;
  std::vector<Logprobs> scores_;  // Prompt logprobs, gathered for the first update.
  const DraftConfig* drafts_;
  std::unique_ptr<Lookup> lookup_;
  int accepted_draft_end_ = -kMaxDrafts;  // The length after the last step that kept a draft.
};

}  // namespace foveal
