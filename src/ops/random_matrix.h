#pragma once

#include <cstdint>

#include "ops/weight.h"

namespace foveal {

/// A random weight of any format, with about the variance of values uniform in ± `spread`. Its
/// quantized values are RandomValues, which a device may draw itself.
Weight random_matrix(const WeightFormat& format, uint64_t key, int64_t rows, int64_t cols,
                     float spread);

}  // namespace foveal
