#pragma once

#include <cstdint>
#include <vector>

#include "ops/weight.h"

namespace foveal::kernel_check {

/// A matrix on the host.
struct Table {
  int rows = 0;
  int cols = 0;
  std::vector<float> values;

  float* row(int index) { return values.data() + int64_t{index} * cols; }
  const float* row(int index) const { return values.data() + int64_t{index} * cols; }
  Table row_range(int first, int count) const {
    return {count, cols, {row(first), row(first + count)}};
  }
};

/// Uniform values within this of their mean have a variance of 1.
inline constexpr float kUnitSpread = 1.7320508f;

Weight random_weight(uint64_t seed, int rows, int cols, float mean = 0, float spread = kUnitSpread);

/// Random values that `dtype` holds exactly.
Table random_table(uint64_t seed, int rows, int cols, DType dtype, float mean = 0,
                   float spread = kUnitSpread);

/// The largest relative error of rounding to `dtype`.
double roundoff(DType dtype);

}  // namespace foveal::kernel_check
