#pragma once

// Attention's two GEMMs by wgmma, on tiles as attention/layout.h describes them. Only for sm_90a.

#include <cstdint>

#include "backends/cuda/attention/layout.h"
#include "backends/cuda/ptx/primitives.cuh"
#include "backends/cuda/ptx/warpgroup.cuh"

namespace foveal::cuda {

/// Waits until at most kPending wgmma groups are unfinished, `result` not among them.
template <int kPending, int kCount>
__device__ __forceinline__ void wait_for_wgmma(float (&result)[kCount]) {
  wait_for_wgmma<kPending>();
  pin(result);
}

/// sums = a × bᵀ over 16 channels, or with kAdd, sums += that.
template <class T, int kColumns, bool kAdd>
__device__ __forceinline__ void multiply_tiles(float* sums, uint64_t a, uint64_t b) {
  static_assert(kColumns == 64 || kColumns == 128);
  if constexpr (kColumns == 64) {
    FOVEAL_WGMMA(64, 32, "%32, %33, %34, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int{kAdd}))
  } else {
    FOVEAL_WGMMA(128, 64, "%64, %65, %66, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int{kAdd}))
  }
}

/// sums += a × b over 16 rows of b, with a in registers.
template <class T, int kColumns>
__device__ __forceinline__ void multiply_registers(float* sums, const uint32_t* a, uint64_t b) {
  static_assert(kColumns == 64 || kColumns == 72 || kColumns == 80 || kColumns == 128);
#define FOVEAL_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)
  if constexpr (kColumns == 64) {
    FOVEAL_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", FOVEAL_INPUTS)
  } else if constexpr (kColumns == 72) {
    FOVEAL_WGMMA(72, 36, "{%36, %37, %38, %39}, %40, 1, 1, 1, 1", FOVEAL_INPUTS)
  } else if constexpr (kColumns == 80) {
    FOVEAL_WGMMA(80, 40, "{%40, %41, %42, %43}, %44, 1, 1, 1, 1", FOVEAL_INPUTS)
  } else {
    FOVEAL_WGMMA(128, 64, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", FOVEAL_INPUTS)
  }
}

/// Starts scores = queries × keysᵀ, for 64 queries and 2 × kCount keys.
template <class T, int kWidth, int kCount>
__device__ __forceinline__ void start_scores(float (&scores)[kCount], uint32_t queries,
                                             uint32_t keys) {
  const auto operand = [](uint32_t tile, int chunk) {
    return describe(tile, tile_offset(kWidth, 0, 1), tile_bytes(kWidth, 8)) +
           (tile_offset(kWidth, 0, chunk) >> 4);
  };
  begin_wgmma();
  multiply_tiles<T, 2 * kCount, false>(scores, operand(queries, 0), operand(keys, 0));
#pragma unroll
  for (int chunk = 2; chunk < kWidth / kChunkChannels; chunk += 2) {
    multiply_tiles<T, 2 * kCount, true>(scores, operand(queries, chunk), operand(keys, chunk));
  }
  commit_wgmma();
}

/// Starts sums += weights × values, for 64 queries, 4 × kWords keys and the first 2 × kCount
/// channels.
template <class T, int kWidth, int kCount, int kWords>
__device__ __forceinline__ void start_values(float (&sums)[kCount],
                                             const uint32_t (&weights)[kWords], uint32_t values) {
  constexpr int kColumns = kCount < 64 ? 2 * kCount : 128;
  const uint64_t tile = describe(values, tile_bytes(kWidth, 8), tile_offset(kWidth, 0, 1));
  begin_wgmma();
#pragma unroll
  for (int key = 0; key < 4 * kWords; key += 16) {
#pragma unroll
    for (int column = 0; column < 2 * kCount; column += kColumns) {
      const int offset = tile_offset(kWidth, key, column / kChunkChannels);
      multiply_registers<T, kColumns>(&sums[column / 2], &weights[key / 4], tile + (offset >> 4));
    }
  }
  commit_wgmma();
}

}  // namespace foveal::cuda
