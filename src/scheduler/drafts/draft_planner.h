#pragma once

#include <span>
#include <vector>

#include "scheduler/drafts/step_costs.h"
#include "scheduler/sequence.h"

namespace foveal {

/// Chooses the drafts of each step: those that give the most tokens a second, by each draft's
/// chance and each size of step's measured cost.
///
/// The host must know a sequence's last token to draft for it, and how many drafts it kept to go
/// on. So a step that verifies runs alone, where other steps overlap the planning of the next.
class DraftPlanner {
 public:
  /// `config` must outlive it.
  explicit DraftPlanner(const DraftConfig& config) : config_(config) {}

  /// Whether to let the step in flight end before planning another, since that would have drafts.
  bool should_wait(std::span<Sequence* const> running) const;

  /// One proposal for each of `sequences`, which all decode; or none if drafts would not pay.
  std::vector<Proposal> choose(std::span<Sequence* const> sequences) const;

  /// Under synthetic acceptance: how many drafts the sequence's next step keeps.
  std::optional<int> synthetic_acceptance(const Sequence& sequence) const;

  /// Notes how long a step took in which every sequence decoded.
  void record(int rows, bool verifies, double seconds) { costs_.record(rows, verifies, seconds); }

 private:
  const DraftConfig::FixedDepth* fixed_depth(int sequences) const;
  Proposal propose(const Sequence& sequence, int depth, float least_chance) const;
  int count_worthwhile(int sequences, std::span<const float> chances) const;

  const DraftConfig& config_;
  StepCosts costs_;
};

}  // namespace foveal
