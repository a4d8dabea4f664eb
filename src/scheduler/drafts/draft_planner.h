#pragma once

#include <array>
#include <span>
#include <utility>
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
  struct Choice {
    std::vector<Proposal> proposals;  // One for each sequence; none if drafts would not pay.
    bool by_drafter = false;          // The model's drafter makes them, so they are kPendingToken.
    double tokens_per_second = 0;
  };

  /// `config` must outlive it.
  explicit DraftPlanner(const DraftConfig& config);

  /// Whether to let the step in flight end before planning another, since that would have drafts.
  bool should_wait(std::span<Sequence* const> running) const;

  /// `sequences` all decode.
  Choice choose(std::span<Sequence* const> sequences) const;

  /// Under synthetic acceptance: how many drafts the sequence's next step keeps.
  std::optional<int> synthetic_acceptance(const Sequence& sequence) const;

  /// Notes how long a step took in which every sequence decoded.
  void record(int rows, bool verifies, int drafter_passes, const StepResult& result);
  /// Notes how many of the drafter's drafts for one sequence were accepted.
  void record_acceptance(int drafted, int accepted);

 private:
  const DraftConfig::FixedDepth* fixed_depth(int sequences) const;
  Proposal propose(const Sequence& sequence, int depth, float least_chance) const;
  Choice look_up(std::span<Sequence* const> sequences, int depth, bool is_fixed) const;
  Choice ask_drafter(std::span<Sequence* const> sequences, int depth, bool is_fixed) const;
  std::pair<int, double> best_count(int sequences, std::span<const float> chances) const;
  double verify_seconds(int sequences, int rows) const;

  const DraftConfig& config_;
  StepCosts costs_;
  /// That the drafter's draft is right if those before it are, and the time of one of its passes.
  /// Only drafting measures these, so they drift towards hope while it rests.
  std::array<float, kMaxDrafts> drafter_chances_{};
  double pass_seconds_ = 0;
};

}  // namespace foveal
