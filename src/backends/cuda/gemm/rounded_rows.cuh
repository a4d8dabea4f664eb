#pragma once

// Rounding activations to FP8 in a kernel. Give these functions values that are already rounded to
// the model's type: then the bits are the same whichever kernel does it.

#include <cstdint>

#include "backends/cuda/gemm/rounded_rows.h"
#include "backends/cuda/kernels/reduce.cuh"
#include "ops/fp8.h"

namespace foveal::cuda {

/// Two E4M3 values, the first in the low byte. Only for sm_90 kernels.
__device__ __forceinline__ uint16_t to_e4m3_pair([[maybe_unused]] float low,
                                                 [[maybe_unused]] float high) {
  uint16_t pair = 0;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
#endif
  return pair;
}

/// Four E4M3 values: those from `first` on, times `factor`.
template <class Values>
__device__ __forceinline__ uint32_t to_e4m3_word(const Values& values, int first, float factor) {
  return to_e4m3_pair(values[first] * factor, values[first + 1] * factor) |
         to_e4m3_pair(values[first + 2] * factor, values[first + 3] * factor) << 16;
}

/// The scale of a group that lies in `kLanes` neighbouring lanes, kCount values in each. The whole
/// warp calls it.
template <int kLanes, int kCount, class Values>
__device__ __forceinline__ float scale_of_group(const Values& values) {
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) largest = fmaxf(largest, fabsf(values[i]));
  if constexpr (kLanes == kWarpSize) {
    largest = __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(largest)));
  } else if constexpr (kLanes == kWarpSize / 2) {
    // Two reductions at once take less time than four shuffles in a row.
    const bool upper = threadIdx.x & kLanes;
    const unsigned bits = __float_as_uint(largest);
    const unsigned of_lower = __reduce_max_sync(kAllLanes, upper ? 0 : bits);
    const unsigned of_upper = __reduce_max_sync(kAllLanes, upper ? bits : 0);
    largest = __uint_as_float(upper ? of_upper : of_lower);
  } else {
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
    }
  }
  return activation_scale(largest);
}

/// Writes the 4 or 8 channels from `col` on, given their group's scale.
template <int kCount, class Values>
__device__ __forceinline__ void write_scaled(const RoundedRows& to, int row, int col,
                                             const Values& values, float scale, bool present) {
  const float inverse = __frcp_rn(scale);
  struct alignas(kCount) {
    uint32_t words[kCount / 4];
  } rounded;
#pragma unroll
  for (int i = 0; i < kCount; i += 4) rounded.words[i / 4] = to_e4m3_word(values, i, inverse);
  if (!present) return;
  *reinterpret_cast<decltype(rounded)*>(to.row(row) + col) = rounded;
  if (col % kScaleBlock == 0) to.scales(col / kScaleBlock)[row] = scale;
}

/// Writes the 4 or 8 channels from `col` on. Neighbouring lanes hold the rest of their group, in
/// order. The whole warp calls it; a group that is not `present` writes nothing.
template <int kCount, class Values>
__device__ __forceinline__ void write_rounded(const RoundedRows& to, int row, int col,
                                              const Values& values, bool present = true) {
  const float scale = scale_of_group<kScaleBlock / kCount, kCount>(values);
  write_scaled<kCount>(to, row, col, values, scale, present);
}

}  // namespace foveal::cuda
