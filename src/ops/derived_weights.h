#pragma once

// Weights that are computed from others. Like any Weight, they read nothing until they are read.

#include <cstdint>
#include <functional>

#include "ops/weight.h"

namespace foveal {

/// Writes a region of a weight that is not quantized, contiguous and row-major.
void read_region(const Weight& weight, const WeightRegion& region, float* to);

/// The one value of `scale`, or 1 if it is absent.
float scale_or_one(const Weight& scale);

/// `change` of each value.
Weight mapped(const Weight& weight, std::function<float(float)> change);

/// Each value rounded to `type`, which is float32 or one of the 16-bit types.
Weight rounded_scales(const Weight& scales, WeightFormat::Scale type);

struct Repeats {
  int64_t down = 1;
  int64_t across = 1;
};

/// A weight of `rows` by `cols`, in which each value of `weight` fills a rectangle of `repeats`.
Weight repeated(const Weight& weight, Repeats repeats, int64_t rows, int64_t cols);

/// The same values, no longer quantized: a back end holds them in the model's type.
Weight dequantized(const Weight& weight);

/// The smallest `group_cols` that `regrouped` can give a weight of this format.
int finest_group(const WeightFormat& format);

/// The same values, in groups of `group_cols` if the weight is INT4 in larger ones.
Weight regrouped(const Weight& weight, int group_cols);

/// `weight` with zeros below and to the right, up to `rows` and `cols`. If it is quantized, it is
/// block FP8, and gains no block.
Weight padded(const Weight& weight, int64_t rows, int64_t cols);

}  // namespace foveal
