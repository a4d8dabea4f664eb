#include "scheduler/drafts/step_costs.h"

#include <algorithm>
#include <cmath>

namespace foveal {
namespace {

constexpr int64_t kFewestValidSteps = 16;
constexpr int64_t kMostValidSteps = 512;

/// An unmeasured size is taken to cost (its rows / the measured rows) to one of these powers.
constexpr double kGrowthPower = 0.15;
constexpr double kShrinkPower = 0.75;

/// A step that verifies cannot be enqueued while the one before it runs, so it costs a little more.
constexpr double kUsualVerifyFactor = 1.1;

constexpr double kCreditPerStep = 0.005;
constexpr double kMostDebt = 4;

int size_index(int rows) {
  if (rows <= 1) return 0;
  const auto* const size =
      std::ranges::lower_bound(kVerifyRows, std::min(rows, kVerifyRows.back()));
  return 1 + static_cast<int>(size - kVerifyRows.begin());
}

double rows_at(int index) { return index == 0 ? 1 : kVerifyRows[index - 1]; }

}  // namespace

void StepCosts::record(int rows, bool verifies, double seconds) {
  if (rows > kVerifyRows.back() || seconds <= 0) return;
  Entry& entry = entries_[verifies][size_index(rows)];
  credit_ = std::min(credit_ + kCreditPerStep, kMostCredit);
  if (entry.expiry <= steps_) {
    const double excess = verifies ? seconds / this->seconds(rows, true) - 1 : 0;
    credit_ = std::max(credit_ - std::max(excess, 0.0), -kMostDebt);
    entry.seconds = seconds;
  } else {
    // One step that the host held up must not count for much.
    entry.seconds +=
        (std::clamp(seconds, entry.seconds / 2, entry.seconds * 2) - entry.seconds) / 4;
  }
  entry.valid_steps = std::clamp(2 * entry.valid_steps, kFewestValidSteps, kMostValidSteps);
  entry.expiry = ++steps_ + entry.valid_steps;
}

double StepCosts::seconds(int rows, bool verifies) const {
  const int wanted = size_index(rows);
  const bool tries = credit_ > 0;
  const auto estimate = [&](int index, bool verified, double measured) {
    const double ratio = rows_at(wanted) / rows_at(index);
    const double factor = verifies == verified ? 1
                          : verifies           ? kUsualVerifyFactor
                                               : 1 / kUsualVerifyFactor;
    return measured * factor *
           std::pow(ratio, ratio <= 1 ? kShrinkPower
                           : tries    ? kGrowthPower
                                      : 1);
  };
  for (int distance = 0; distance < kSizes; ++distance) {
    for (const int index : {wanted - distance, wanted + distance}) {
      if (index < 0 || index >= kSizes) continue;
      for (const bool verified : {verifies, !verifies}) {
        const Entry& entry = entries_[verified][index];
        if (entry.expiry > (tries ? steps_ : 0)) return estimate(index, verified, entry.seconds);
      }
    }
  }
  return estimate(0, false, 1);
}

}  // namespace foveal
