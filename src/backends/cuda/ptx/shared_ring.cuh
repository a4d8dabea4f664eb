#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/ptx/async_copy.cuh"

namespace foveal::cuda {

/// Stages in shared memory, which writers fill and readers release in order.
template <class Stage, int kStages>
struct SharedRing {
  alignas(128) alignas(Stage) Stage stages[kStages];
  Mbarrier filled[kStages];
  Mbarrier released[kStages];

  /// One thread calls it, before a barrier of the whole block.
  __device__ void start(int writers, int reading_warps) {
    for (Mbarrier& barrier : filled) barrier.start(writers);
    for (Mbarrier& barrier : released) barrier.start(reading_warps);
  }

  /// One thread's place in the ring. Only for sm_90 and later.
  class Cursor {
   public:
    __device__ explicit Cursor(SharedRing& ring) : ring_(ring) {}

    __device__ Stage& stage() const { return ring_.stages[index()]; }
    __device__ uint32_t address() const {
      return shared_address(ring_.stages) + index() * uint32_t{sizeof(Stage)};
    }

    __device__ void wait_until_free() const { ring_.released[index()].wait(parity() ^ 1); }
    __device__ void wait_until_filled() const { ring_.filled[index()].wait(parity()); }
    __device__ void advance() { ++position_; }

    /// Hands what this thread wrote to the readers and their tensor cores, and moves on.
    __device__ void publish_stores() {
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      ring_.filled[index()].arrive();
      advance();
    }

    /// For readers that need no tensor cores, in a ring whose writers are counted by the warp.
    __device__ void publish_from_warp() {
      __syncwarp();
      if (threadIdx.x % kWarpSize == 0) filling().arrive();
      advance();
    }

    /// The barrier that copies into the stage report to.
    __device__ Mbarrier& filling() const { return ring_.filled[index()]; }

    /// Starts filling the stage from equal pieces of global memory, and moves on.
    template <int kPieces>
    __device__ void publish_copies(const std::byte* const (&sources)[kPieces]) {
      constexpr int kPieceBytes = sizeof(Stage) / kPieces;
      Mbarrier& barrier = ring_.filled[index()];
      barrier.expect(sizeof(Stage));
#pragma unroll
      for (int i = 0; i < kPieces; ++i) {
        copy_bulk(address() + i * kPieceBytes, sources[i], kPieceBytes, CachePolicy::normal(),
                  barrier);
      }
      barrier.arrive();
      advance();
    }

    /// Ends this warp's use of the stage, and moves on.
    __device__ void release() {
      __syncwarp();
      if (threadIdx.x % kWarpSize == 0) ring_.released[index()].arrive();
      advance();
    }

   private:
    __device__ uint32_t index() const { return position_ % kStages; }
    __device__ int parity() const { return position_ / kStages % 2; }

    SharedRing& ring_;
    uint32_t position_ = 0;
  };
};

}  // namespace foveal::cuda
