#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ops/backend.h"
#include "runner/constraint.h"
#include "runner/timed_workers.h"
#include "scheduler/step.h"

namespace foveal {

/// Keeps the Constraint of each sampler row, and makes a step's masks. They depend on the tokens of
/// the step before, so they are made after this step's forward pass is enqueued, while it runs.
class MaskMaker {
 public:
  struct Mask {
    std::vector<uint32_t> words;
    bool applies = false;
    std::optional<GrammarFailure> grammar_failure;
  };

  /// `latest_tokens` is the sampler's. `spare_threads` replace those that slow grammars hold.
  MaskMaker(Backend& backend, const TokenId* latest_tokens, int rows,
            Constraint::Vocabulary vocabulary, int spare_threads = 32);

  /// Makes the masks of sequences that need a Constraint and sample in this step. It waits for the
  /// step before if one of them has a pending token. A mask that takes too long is given up: its
  /// sequence gets a GrammarFailure, and its request's grammar is barred.
  ///
  /// With `drafts`, one for each sequence, it makes the masks that follow those. The sequences must
  /// have sampled them, since a Constraint cannot go back.
  void make(std::span<const SequenceStep* const> sequences, std::span<const TokenId> drafts = {});

  /// The mask of a sequence that was given to `make` in this step.
  const Mask& mask_of(const SequenceStep& sequence) const;

  /// Call it after a step's last sampler call.
  void end_step();

 private:
  /// One sampler row's state. It owns all that its masks need, since an abandoned worker may
  /// outlive the MaskMaker.
  struct Row;

  TimedWorkers::Task task_for(const SequenceStep& sequence, std::optional<TokenId> draft);

  Backend& backend_;
  const TokenId* latest_on_device_;
  std::shared_ptr<const Constraint::Vocabulary> vocabulary_;
  std::vector<std::shared_ptr<Row>> rows_;  // Null where unused.
  Buffer latest_;  // A copy of the latest tokens, once `downloaded_` is reached.
  std::unique_ptr<Event> downloaded_;
  bool made_any_ = false;  // In this step.
  TimedWorkers workers_;
};

}  // namespace foveal
