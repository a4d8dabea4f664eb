#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/kernels/async_copy.cuh"
#include "backends/cuda/kernels/reduce.cuh"

namespace foveal::cuda {

/// Stages in shared memory, which writers fill and readers release in order.
template <int kStages, int kStageBytes>
struct SharedRing {
  alignas(128) std::byte stages[kStages][kStageBytes];
  PhaseBarrier filled[kStages];
  PhaseBarrier released[kStages];

  /// One thread calls it, before a barrier of the whole block.
  __device__ void start(int writing_threads, int reading_warps) {
    for (PhaseBarrier& barrier : filled) barrier.start(writing_threads);
    for (PhaseBarrier& barrier : released) barrier.start(reading_warps);
  }

  /// One thread's place in the ring. Only for sm_90 and later.
  class Cursor {
   public:
    __device__ Cursor(SharedRing& ring) : ring_(ring) {}

    /// Returns the stage to fill.
    __device__ uint32_t wait_until_free() const {
      ring_.released[stage()].wait(parity() ^ 1);
      return address();
    }

    /// Hands what this thread wrote to the tensor cores, and moves on.
    __device__ void publish_stores() {
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      ring_.filled[stage()].arrive();
      ++position_;
    }

    /// Starts filling the stage from equal pieces of global memory, and moves on.
    template <int kPieces>
    __device__ void publish_copies(const std::byte* const (&sources)[kPieces]) {
      constexpr int kPieceBytes = kStageBytes / kPieces;
      PhaseBarrier& barrier = ring_.filled[stage()];
      barrier.expect(kStageBytes);
#pragma unroll
      for (int i = 0; i < kPieces; ++i) {
        copy_bulk(address() + i * kPieceBytes, sources[i], kPieceBytes, CachePolicy::normal(),
                  barrier);
      }
      barrier.arrive();
      ++position_;
    }

    /// Returns the stage to read.
    __device__ uint32_t wait_until_filled() const {
      ring_.filled[stage()].wait(parity());
      return address();
    }

    /// Ends this warp's use of the stage, and moves on.
    __device__ void release() {
      if (threadIdx.x % kWarpSize == 0) ring_.released[stage()].arrive();
      ++position_;
    }

    __device__ uint32_t address() const {
      return shared_address(ring_.stages) + stage() * kStageBytes;
    }

   private:
    __device__ uint32_t stage() const { return position_ % kStages; }
    __device__ int parity() const { return position_ / kStages % 2; }

    SharedRing& ring_;
    uint32_t position_ = 0;
  };
};

}  // namespace foveal::cuda
