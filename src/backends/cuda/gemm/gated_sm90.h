#pragma once

#include "backends/cuda/gemm/epilogue.h"
#include "backends/cuda/runtime/context.h"

namespace foveal::cuda {

// A gated Linear on Hopper's warpgroup products. Unlike cuBLASLt it applies the gate to sums that
// are still in registers, and starts while the kernel before it runs.

void prepare_gated_gemm(Context& context);

/// Runs the product if the kernel takes it, and would be the faster.
bool try_gated_gemm(const Context& context, Matrix weight, const Epilogue& epilogue, Matrix in,
                    Matrix out);

}  // namespace foveal::cuda
