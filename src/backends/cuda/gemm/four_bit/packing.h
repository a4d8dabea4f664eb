#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/gemm/four_bit/layout.h"
#include "backends/cuda/runtime/context.h"
#include "ops/matrix.h"

namespace foveal::cuda {

/// One 4-bit weight on the GPU in the plain layout of ops/weight.h, and where it goes.
struct PackingJob {
  const uint8_t* codes = nullptr;
  int rows = 0;
  int cols = 0;
  Matrix scales;
  Matrix zero_points;  // This and the next may have no data.
  Matrix row_scales;
  FourBitStack to;
  int index = 0;  // In the stack.
};

/// Runs `count` jobs, which are listed on the device, in one launch.
void pack_four_bit(const Context& context, const PackingJob* jobs, size_t count);

void prepare_unpack_four_bit(Context& context, const FourBitStack& stack);

/// Dequantizes the first weight of a stack into `to`, with any gate above its up projection.
void unpack_four_bit(const Context& context, const FourBitStack& stack, Matrix to);

}  // namespace foveal::cuda
