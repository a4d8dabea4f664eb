#pragma once

// Attention's two GEMMs by mma.sync, for one warp's kStrips strips of 16 query rows. Queries, keys
// and values are tiles in shared memory.

#include "backends/cuda/attention/layout.h"
#include "backends/cuda/ptx/primitives.cuh"

namespace foveal::cuda {

/// scores += queries × keysᵀ, over 2 × kCount keys.
template <class T, int kWidth, int kStrips, int kCount>
__device__ __forceinline__ void add_scores(float (&scores)[kStrips][kCount], uint32_t queries,
                                           uint32_t keys) {
  const int lane = threadIdx.x % kWarpSize;
  queries += tile_offset(kWidth, lane % 16, lane / 16);
  keys += tile_offset(kWidth, lane / 16 * 8 + lane % 8, lane / 8 % 2);
#pragma unroll
  for (int chunk = 0; chunk < kWidth / kChunkChannels; chunk += 2) {
    uint32_t query[kStrips][4];
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      load_matrices(query[strip], queries + tile_offset(kWidth, 16 * strip, chunk));
    }
#pragma unroll
    for (int first = 0; first < 2 * kCount; first += 16) {
      uint32_t key[4];
      load_matrices(key, keys + tile_offset(kWidth, first, chunk));
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        mma<T>(&scores[strip][first / 2], query[strip], key[0], key[1]);
        mma<T>(&scores[strip][first / 2 + 4], query[strip], key[2], key[3]);
      }
    }
  }
}

/// sums += weights × values, over 4 × kWords keys and 2 × kCount channels.
template <class T, int kWidth, int kStrips, int kCount, int kWords>
__device__ __forceinline__ void add_values(float (&sums)[kStrips][kCount],
                                           const uint32_t (&weights)[kStrips][kWords],
                                           uint32_t values) {
  const int lane = threadIdx.x % kWarpSize;
  values += tile_offset(kWidth, lane % 16, lane / 16);
#pragma unroll
  for (int first = 0; first < 4 * kWords; first += 16) {
#pragma unroll
    for (int chunk = 0; chunk < 2 * kCount / kChunkChannels; chunk += 2) {
      uint32_t value[4];
      load_matrices_transposed(value, values + tile_offset(kWidth, first, chunk));
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        mma<T>(&sums[strip][4 * chunk], &weights[strip][first / 4], value[0], value[1]);
        mma<T>(&sums[strip][4 * chunk + 4], &weights[strip][first / 4], value[2], value[3]);
      }
    }
  }
}

}  // namespace foveal::cuda
