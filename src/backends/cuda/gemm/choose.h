#pragma once

#include "backends/cuda/gemm/kernels.h"

// Which GEMM kernel runs for a GPU, shape, weight format and row count. No other file decides that.

namespace foveal::cuda {

/// Each is named for its file. The last two read only 16-bit weights: dequantize FP8 ones first.
enum class GemmKernel {
  kGemvSm90,
  kSkinny,
  kGroupedSkinny,
  kGroupedSm80,
  kGroupedSm90,
  kGatedSm90,
  kCublasLt,
};

/// For a Linear, whose `gemm` has no grouping.
GemmKernel choose_for_linear(const Context& context, const GroupedGemm& gemm);

/// For a Linear that no kernel for few rows takes: kGatedSm90 or kCublasLt.
GemmKernel choose_for_many_rows(const Context& context, const GroupedGemm& gemm);

/// For both GEMMs of an MoE layer: kGemvSm90, which means `run_gemv_moe`, or a grouped kernel.
GemmKernel choose_for_moe(const Context& context, const GemvMoe& moe);

/// Loads the grouped kernels that can be chosen on this GPU.
void prepare_grouped_gemms(Context& context);

/// Enqueues any kernel but kCublasLt, which needs the state in CublasLtGemm.
void run_gemm(const Context& context, GemmKernel kernel, const GroupedGemm& gemm);

}  // namespace foveal::cuda
