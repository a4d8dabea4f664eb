#pragma once

#include <cstddef>

#include "backends/cuda/runtime/context.h"
#include "backends/cuda/weight_loader.h"

// Kernels that write weights.

namespace foveal::cuda {

/// `count` parts of random weights, which are listed on the device, all in one launch.
void draw_parts(const Context& context, const RandomPart* parts, size_t count);

/// Makes NaN the scale of each square of codes that holds a NaN, since not all products read those
/// two codes as such.
void mark_nan_codes(const Context& context, const WeightStack& weights, int64_t rows);

void prepare_dequantize(Context& context);

/// Writes the first rows of a stack of FP8 weights to `to`, which is contiguous and as wide.
void dequantize(const Context& context, const WeightStack& weights, Matrix to);

}  // namespace foveal::cuda
