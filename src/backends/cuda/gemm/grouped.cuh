#pragma once

// Device code that the GEMV and the grouped GEMM kernels share.

#include <cstdint>
#include <type_traits>

#include "backends/cuda/gemm/kernels.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/primitives.cuh"

namespace foveal::cuda {

/// Converts two of four E4M3 values, exactly, to a pair of T. NaN gives ±480: see
/// `mark_nan_scales`.
template <class T, int kPair>
__device__ __forceinline__ uint32_t dequantize_e4m3(uint32_t quantized) {
  // Each value, with its sign repeated through the byte above it.
  uint32_t spread;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(spread) : "r"(quantized), "n"(kPair == 0 ? 0x9180 : 0xb3a2));
  // Shifted to the low end of T's exponent, a value is too small by the difference of the biases.
  uint32_t pair;
  if constexpr (std::is_same_v<T, __half>) {
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(spread << 7 & 0xbf80bf80), "r"(0x5c005c00));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;"
        : "=r"(pair)
        : "r"(spread << 4 & 0x87f087f0), "r"(0x7b807b80), "r"(0x80008000));
  }
  return pair;
}

/// Converts two E4M3 values to a pair of float16, in one instruction. Only for sm_90 kernels.
__device__ __forceinline__ uint32_t e4m3_as_float16([[maybe_unused]] uint16_t quantized) {
  uint32_t pair = 0;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(quantized));
#endif
  return pair;
}

/// Lets the next kernel start as soon as the lists are complete, and reads this block's tile.
/// The lists are read past the L1 cache, which is only sure to be current after `wait_for_inputs`.
__device__ inline RowTile claim_tile(const GroupedGemm& p, int tile_rows) {
  if (p.grouping.fresh) wait_for_inputs();
  let_next_start();
  const int first = blockIdx.y * tile_rows;
  if (!p.grouping.tiles) return {0, first, min(tile_rows, p.out.rows - first)};
  const int4 tile = __ldcg(reinterpret_cast<const int4*>(p.grouping.tiles + blockIdx.y));
  return {tile.x, tile.y, tile.z};
}

/// The output row at index `place` of a tile. Places past the end repeat the last.
__device__ inline int row_at(const Grouping& grouping, const RowTile& tile, int place) {
  const int index = tile.first + min(place, tile.count - 1);
  return grouping.rows ? __ldcg(grouping.rows + index) : index;
}

/// The scales along one row of a stack of FP8 weights.
__device__ inline const float* scales_of(const WeightStack& weights, int64_t row) {
  return weights.scales + row / kScaleBlock * (weights.cols / kScaleBlock);
}

/// The factor on the sums of one row of a stack of FP8 weights, beside its `scales_of`.
__device__ inline float row_scale_of(const WeightStack& weights, int64_t row) {
  return weights.row_scales ? __ldg(weights.row_scales + row) : 1;
}

}  // namespace foveal::cuda
