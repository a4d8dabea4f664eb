#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/worker_pool.h"
#include "ops/backend.h"
#include "runner/constraint.h"
#include "scheduler/step.h"

namespace foveal {

/// Keeps the Constraint of each sampler row, and makes a step's masks. They depend on the tokens of
/// the step before, so they are made after this step's forward pass is enqueued, while it runs.
class MaskMaker {
 public:
  struct Mask {
    std::vector<uint32_t> words;
    bool applies = false;
    std::string dead_end;  // If not empty, why the sequence must fail.
  };

  /// `latest_tokens` is the sampler's.
  MaskMaker(Backend& backend, const TokenId* latest_tokens, int rows,
            Constraint::Vocabulary vocabulary);

  /// Makes the masks of sequences that need a Constraint and sample in this step. It waits for the
  /// step before if one of them has a pending token.
  void make(std::span<const SequenceStep* const> sequences);

  const Mask& mask_of(const SequenceStep& sequence) const { return rows_[sequence.row].mask; }

  /// Follows a step's last sampler call.
  void end_step();

 private:
  struct Row {
    std::weak_ptr<const Request> request;
    std::shared_ptr<const Grammar> grammar;  // Before the constraint, which must not outlive it.
    std::unique_ptr<Constraint> constraint;
    std::chrono::nanoseconds overrun{};  // Of the time that its masks may take.
    Mask mask;
  };

  void make_one(const SequenceStep& sequence);
  void advance(Row& row, const SequenceStep& sequence) const;

  Backend& backend_;
  const TokenId* latest_on_device_;
  Constraint::Vocabulary vocabulary_;
  std::vector<Row> rows_;
  Buffer latest_;  // A copy of the latest tokens, once `downloaded_` is reached.
  std::unique_ptr<Event> downloaded_;
  bool made_any_ = false;  // In this step.
  int helper_count_;
  WorkerPool helpers_;
};

}  // namespace foveal
