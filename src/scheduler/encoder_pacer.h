#pragma once

#include "scheduler/step.h"

namespace foveal {

/// Sizes the slices of an item's encoding, by the measured time of earlier encodings.
class EncoderPacer {
 public:
  /// With 0 seconds, nothing is sliced.
  explicit EncoderPacer(double slice_seconds) : slice_seconds_(slice_seconds) {}

  /// Whether the item takes too long to share a step with a chunk of its prompt.
  bool needs_own_steps(const MediaPlan& item) const {
    return slice_seconds_ > 0 && work_of(item) > work_per_slice_ / 3;
  }

  /// The share of the item's work that fits in one slice. It may exceed 1.
  double share(const MediaPlan& item) const { return work_per_slice_ / work_of(item); }

  /// The work that a step's encoder does, for `record`.
  static double work_of(const StepPlan& plan) {
    double work = 0;
    if (plan.slice)
      work = work_of(plan.slice->job.item->plan) * (plan.slice->to - plan.slice->from);
    for (const EncodeJob& job : plan.encodes) work += work_of(job.item->plan);
    return work;
  }

  /// A slice ends after a whole block of the tower, so one may run none and the next too many. The
  /// rate is therefore taken from sums that fade.
  void record(double work, double seconds) {
    if (slice_seconds_ == 0 || seconds <= 0) return;
    work_ = kFading * work_ + work;
    seconds_ = kFading * seconds_ + seconds;
    work_per_slice_ = slice_seconds_ * work_ / seconds_;
  }

 private:
  static constexpr double kFading = 0.8;
  /// In a block of this many rows, attention takes about as long as the GEMMs.
  static constexpr double kBalancedRows = 1024;

  static double work_of(const MediaPlan& item) {
    double work = 0;
    for (const MediaPlan::Block& block : item.blocks) {
      work += block.rows() * (1 + block.rows() / kBalancedRows);
    }
    return work;
  }

  double slice_seconds_;
  double work_per_slice_ = 2048;  // Until one is measured.
  double work_ = 0;
  double seconds_ = 0;
};

}  // namespace foveal
