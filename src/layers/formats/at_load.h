#pragma once

#include "ops/weight.h"

namespace foveal {

/// `plain` in `format`, which is FP8 by row or in blocks. The scale of a row or block is its
/// largest magnitude over 448. The threads that read the weight do the work.
Weight quantized_at_load(const Weight& plain, const WeightFormat& format);

}  // namespace foveal
