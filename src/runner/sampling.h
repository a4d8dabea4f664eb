#pragma once

#include <memory>
#include <span>
#include <vector>

#include "layers/loader.h"
#include "layers/workspace.h"
#include "runner/mask_maker.h"
#include "runner/step_output.h"
#include "scheduler/step.h"

namespace foveal {

/// A new token whose logits a step needs.
struct LogitRow {
  int sequence = 0;  // An index into the plan's sequences.
  int token = 0;     // An index into that sequence's new tokens.
  int row = 0;       // The token's row in the batch.
  bool scores_prompt = false;
  int draft = 0;  // If the token is a draft: its number, from 1. Drafts follow the new tokens.
  /// Penalties and constraints depend on every token before, and cannot take one back. So a
  /// sequence that has them samples after its draft n in round n, once the host has seen that the
  /// draft was right. All other rows are sampled at once, in round 0.
  int round = 0;
};

/// Returns the rows in the order of their rounds.
std::vector<LogitRow> list_picks(const StepPlan& plan);

/// Turns requests' sampling parameters into sampler calls.
class Sampling {
 public:
  struct Config {
    Constraint::Vocabulary vocabulary;
    Sampler::Report report;
  };

  Sampling(Backend& backend, const PassLimits& limits, const Config& config);

  /// The most top-logprob entries that one call writes.
  int top_entries() const { return top_capacity_; }
  int vocabulary() const { return vocabulary_; }
  const TokenId* latest_tokens() const { return sampler_->latest_tokens(); }

  /// Rebuilds the counts of the sequences that have just taken a row.
  void start_rows(const StepPlan& plan);

  /// Row i of `logits` belongs to `sampled_rows[i]`. Most steps are one call; more are made where
  /// biases, masks or logprobs outgrow one call's buffers, so no request's settings can limit
  /// another's.
  void run(const StepPlan& plan, std::span<const LogitRow> sampled_rows, Matrix logits,
           StepOutput& step_output);

  /// Samples draft `position`, from 0, of each sequence that has one, from the drafter's `logits`,
  /// and leaves it as the sequence's latest token. It takes the noise that the token itself will,
  /// so the two agree wherever their logits are close.
  void propose(const StepPlan& plan, int position, Matrix logits, StepOutput& step_output);

  /// Call it after a step's last `run`.
  void end_step() { masks_.end_step(); }

 private:
  /// The host's side of one call.
  struct Call {
    std::vector<SampleRow> rows;
    std::vector<StepOutput::Row> answers;
    std::vector<TokenBias> biases;
    std::vector<uint32_t> masks;
    int top_stride = 0;
    int listing_rows = 0;  // Those with `logprob_token_ids`.
  };

  bool run_round(const StepPlan& plan, std::span<const LogitRow> sampled_rows, Matrix logits,
                 StepOutput& step_output);
  int top_count(const Request& request, const LogitRow& logit_row) const;
  bool has_room(const Call& call, const Request& request, const LogitRow& logit_row) const;
  void add(Call& call, const SequenceStep& sequence, const LogitRow& logit_row) const;
  void add_limits(Call& call, const SequenceStep& sequence, SampleRow& row) const;
  void enqueue(Call& call, Matrix logits, StepOutput& step_output);

  int vocabulary_;
  int mask_words_;
  int top_capacity_;
  Sampler::Report report_;
  std::unique_ptr<Sampler> sampler_;
  MaskMaker masks_;
  Workspace arguments_;
};

}  // namespace foveal
