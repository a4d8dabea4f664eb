#pragma once

#include <cstddef>

#include "backends/cuda/runtime/context.h"
#include "backends/cuda/weight_loader.h"

namespace foveal::cuda {

/// Draws `count` parts of random weights, which are listed on the device, in one launch.
void draw_parts(const Context& context, const RandomPart* parts, size_t count);

/// Sets to NaN the scale of each block of FP8 values that holds a NaN, since `dequantize_e4m3`
/// reads NaN as ±480.
void mark_nan_scales(const Context& context, const WeightStack& weights, int64_t rows);

void prepare_dequantize(Context& context, const WeightStack& weights);

/// Writes the first rows of a stack of quantized weights to `to`, which is contiguous and as wide.
void dequantize(const Context& context, const WeightStack& weights, Matrix to);

}  // namespace foveal::cuda
