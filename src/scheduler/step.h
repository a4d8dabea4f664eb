#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/page_pool.h"
#include "scheduler/request.h"

namespace foveal {

/// Stands for the token that a step in flight is still sampling. The device fills it in by row.
inline constexpr TokenId kPendingToken = -1;

/// One sequence's part of a step: a prefill chunk, or one decode token and any drafts.
struct SequenceStep {
  /// A new token whose embedding is a row of the encoder cache.
  struct MediaRow {
    int32_t token = 0;  // An index into `tokens`.
    int32_t encoder_row = 0;
  };

  std::shared_ptr<const Request> request;
  int row = 0;    // The device row that the sequence owns while it runs; below max_sequences.
  int start = 0;  // Tokens already in the cache. At 0, recurrent layers start from a zero state.
  std::vector<TokenId> tokens;  // The new ones. Only the last may be kPendingToken.
  /// A page table for each cache group. Attention tables cover all up to the last draft, with
  /// kScratchPage for blocks that fell out of the window.
  std::vector<std::vector<PageId>> pages;
  std::vector<MediaRow> media;

  bool samples = false;  // The last new token's logits choose the next token, or are pooled.
  /// The whole output so far, set in the first step that samples after each admission. The row's
  /// penalty counts and grammar state are rebuilt from it, as a preemption loses them.
  std::optional<std::vector<TokenId>> restored_output;

  /// For prompt logprobs: the range of `tokens` whose logits each score the next prompt token.
  int score_first = 0;
  int score_count = 0;

  /// Guesses at the tokens after `tokens`, each of which gets a row and is sampled from. The next
  /// step starts after those that the result kept, and overwrites what the others left in the
  /// cache.
  /// They are kPendingToken where the model's drafter is to make them.
  std::vector<TokenId> drafts;
  /// Under synthetic acceptance: exactly this many drafts are kept, unless a grammar applies.
  std::optional<int> forced_drafts;

  /// Whether its prefill has ended in an earlier step.
  bool decodes() const { return samples && !restored_output; }
};

/// Runs the encoder, and puts output row i in row `rows[i]` of the encoder cache.
struct EncodeJob {
  std::shared_ptr<const MediaItem> item;
  std::vector<int32_t> rows;
};

/// A part of a job that is spread over steps, as shares of its work. Each slice starts where the
/// one before ended, with no other encoding between them; a job may also be given up.
struct EncodeSlice {
  EncodeJob job;
  double from = 0;
  double to = 0;

  bool is_last() const { return to == 1; }
};

/// All that a step does, in this order. Every rank runs the same plan, and steps run in order.
struct StepPlan {
  std::vector<PageCopy> copies_before;  // Copy-on-write, and restoring recurrent snapshots.
  std::optional<EncodeSlice> slice;
  std::vector<EncodeJob> encodes;
  std::vector<SequenceStep> sequences;  // Never empty. Those with one new token come first.
  std::vector<PageCopy> copies_after;   // Taking recurrent snapshots.
  /// Some sequences have drafts. All then decode, none has a pending token, and no other step is in
  /// flight until this one has ended.
  bool verifies = false;
  /// Before it verifies, the model's drafter makes this many drafts in turn.
  int drafter_passes = 0;

  bool runs_encoder() const { return slice || !encodes.empty(); }
};

/// Why a sequence's grammar lets no token be chosen, although its logits are finite.
struct GrammarFailure {
  std::string why;
  RequestError::Kind kind = RequestError::Kind::kBadValue;
};

struct SequenceResult {
  std::vector<TokenId> tokens;     // If it sampled: the drafts that it kept, and one more.
  std::vector<Logprobs> logprobs;  // One for each token, if asked for.
  std::vector<Logprobs> scores;    // `score_count` of them.
  bool finite = true;              // False if any of its logits were NaN or infinite.
  std::optional<GrammarFailure> grammar_failure;
  std::vector<float> pooled;  // In place of `tokens`, if its request pools.
};

struct StepResult {
  std::vector<SequenceResult> sequences;  // As in the plan.
  double seconds = 0;                     // Since the step before it ended.
  double drafter_seconds = 0;             // Of those.
  double encoder_seconds = 0;             // Of those.
};

}  // namespace foveal
