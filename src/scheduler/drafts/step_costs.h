#pragma once

#include <array>
#include <cstdint>

#include "scheduler/drafts/config.h"

namespace foveal {

/// How long decode steps of each size take, with drafts and without, as last measured.
///
/// A size that has not run lately is estimated from the nearest that has, and on the low side. So a
/// size that might pay gets tried, and one that did not is tried again only rarely. Trials
/// that turn out dear use up a credit; without it, old measurements stand and nothing new is tried.
class StepCosts {
 public:
  void record(int rows, bool verifies, double seconds);
  double seconds(int rows, bool verifies) const;

 private:
  struct Entry {
    double seconds = 0;
    int64_t valid_steps = 0;  // For how long it is trusted; this grows with each measurement.
    int64_t expiry = 0;
  };

  static constexpr double kMostCredit = 3;

  /// One row, and then each of kVerifyRows.
  static constexpr int kSizes = kVerifyRows.size() + 1;

  std::array<std::array<Entry, kSizes>, 2> entries_;  // By whether the step verifies.
  int64_t steps_ = 0;
  double credit_ = kMostCredit;  // In steps.
};

}  // namespace foveal
