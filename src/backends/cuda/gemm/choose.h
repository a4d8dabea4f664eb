#pragma once

#include "backends/cuda/gemm/four_bit/kernels.h"
#include "backends/cuda/gemm/kernels.h"
#include "backends/cuda/gemm/w8a8.h"

// Which GEMM kernel runs for a GPU, shape, weight format and row count. No other file decides that.

namespace foveal::cuda {

/// Each is named for its file. The last two read only 16-bit weights: dequantize others first.
enum class GemmKernel {
  kGemvSm90,
  kSkinny,
  kGroupedSkinny,
  kGroupedSm80,
  kGroupedSm90,
  kW8a8,
  kFourBit,
  kGatedSm90,
  kCublasLt,
};

/// For a Linear, whose `gemm` has no grouping.
GemmKernel choose_for_linear(const Context& context, const GroupedGemm& gemm);

/// For a Linear that no kernel for few rows takes: kGatedSm90 or kCublasLt.
GemmKernel choose_for_many_rows(const Context& context, const GroupedGemm& gemm);

/// For both GEMMs of an MoE layer: kGemvSm90, which means `run_gemv_moe`, or a grouped kernel.
GemmKernel choose_for_moe(const Context& context, const GemvMoe& moe);

/// For a GEMM that kW8a8 runs. With `rounded_next`, its output is the input of another.
W8a8Tiling choose_w8a8_tile(const Context& context, const GroupedGemm& gemm,
                            bool rounded_next = false);

/// Whether the tile can write `W8a8Gemm::rounded_out`.
bool can_round_output(const W8a8Tiling& tiling, const GroupedGemm& gemm);

/// Whether a Linear with a 4-bit weight of this shape may ever be dequantized.
bool may_dequantize_four_bit(const Context& context, int64_t rows, int64_t cols, bool gated);

/// Whether a Linear with a 4-bit weight is better served by kFourBit than by dequantizing it.
bool prefers_four_bit(const Context& context, const GroupedGemm& gemm);

/// The most rows in a RowTile of an MoE layer that kFourBit runs.
int choose_four_bit_tile_rows(const Context& context, const RouterLogits& logits);

/// For a GEMM that kFourBit runs.
FourBitTiling choose_four_bit_tile(const Context& context, const GroupedGemm& gemm);

/// Loads the grouped kernels that can be chosen for these weights on this GPU.
void prepare_grouped_gemms(Context& context, const WeightStack& weights);

/// Enqueues any kernel but kCublasLt and kW8a8, which need more than a GroupedGemm.
void run_gemm(const Context& context, GemmKernel kernel, const GroupedGemm& gemm);

}  // namespace foveal::cuda
