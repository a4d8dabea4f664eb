#pragma once

#include "backends/cuda/runtime/context.h"
#include "ops/linear.h"

namespace foveal::cuda {

/// What a Linear does to the sums of its GEMM.
struct Epilogue {
  Matrix bias;  // One row of the model's type, or no data.
  Activation activation = Activation::kNone;
  bool gated = false;
};

void prepare_epilogue(Context& context);

/// `sums` and `out` have the same type and under 65,536 rows. Without a gate they may be the same
/// memory.
void apply_epilogue(const Context& context, const Epilogue& epilogue, Matrix sums, Matrix out);

}  // namespace foveal::cuda
