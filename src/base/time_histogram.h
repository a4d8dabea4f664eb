#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace foveal {

/// A histogram of durations. `counts[i]` has those above bound i - 1 and up to bound i; the last
/// count has those above every bound.
struct TimeHistogram {
  static constexpr std::array kBoundSeconds = {.001, .0025, .005, .01, .025, .05, .1,   .25,
                                               .5,   1.,    2.5,  5.,  10.,  30., 120., 300.};

  void add(double seconds) {
    ++counts[std::ranges::lower_bound(kBoundSeconds, seconds) - kBoundSeconds.begin()];
    total_seconds += seconds;
  }

  std::array<int64_t, kBoundSeconds.size() + 1> counts{};
  double total_seconds = 0;
};

}  // namespace foveal
