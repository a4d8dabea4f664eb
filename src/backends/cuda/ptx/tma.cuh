#pragma once

// TMA copies of a tensor map's boxes, and what the two blocks of a cluster need to share a ring of
// stages. Only for sm_90 and later.

#include <cuda.h>

#include <cstdint>

#include "backends/cuda/ptx/async_copy.cuh"

namespace foveal::cuda {

__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

__device__ inline void tma_load(uint32_t to, const CUtensorMap& map, int col, int row,
                                CachePolicy policy, const Mbarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(col), "r"(row), "r"(barrier.address()), "l"(policy.bits)
      : "memory");
}

/// Writes the box to the same place in both blocks of the cluster, and reports to both barriers.
__device__ inline void tma_multicast(uint32_t to, const CUtensorMap& map, int col, int row,
                                     const Mbarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(col), "r"(row), "r"(barrier.address()), "h"(uint16_t{3})
      : "memory");
}

/// Starts fetching the descriptor, so that the first copy need not wait for it.
__device__ inline void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Arrives at `barrier` in the cluster's block `rank`.
__device__ __forceinline__ void arrive_in_block(const Mbarrier& barrier, int rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; "
      "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier.address()),
      "r"(rank)
      : "memory");
}

}  // namespace foveal::cuda
