#pragma once

#include "backends/cuda/gemm/epilogue.h"
#include "backends/cuda/runtime/context.h"

namespace foveal::cuda {

// A Linear over a few rows, which is bound by reading its weight. The bits of a row's result do
// not depend on how many rows it is given.

void prepare_skinny_gemm(Context& context);

/// Whether `in` has few enough rows, and the alignment that the kernel needs.
bool suits_skinny_gemm(const Matrix& in);

/// `weight` is contiguous and must not have been written by work that is still enqueued.
void run_skinny_gemm(const Context& context, Matrix weight, const Epilogue& epilogue, Matrix in,
                     Matrix out);

}  // namespace foveal::cuda
