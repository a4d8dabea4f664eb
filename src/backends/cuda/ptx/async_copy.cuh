#pragma once

#include <cstdint>

// cp.async and TMA copies from global to shared memory, and the mbarrier that they report to.
// Shared memory is named by its 32-bit address.

namespace foveal::cuda {

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// An mbarrier in shared memory. A phase ends when all have arrived and all expected bytes came.
class Mbarrier {
 public:
  /// One thread calls it, before a barrier of the whole block.
  __device__ void start(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  }

  __device__ void arrive() {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address())
                 : "memory");
  }

  /// Arrives once this thread's calls of `copy_16_bytes` so far are complete.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
  }

  /// Announces bytes that `copy_bulk` will bring.
  __device__ void expect([[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
#endif
  }

  /// Whether the latest phase of this parity is over. At the start, parity 1 is.
  __device__ bool has_ended(int parity) const {
    int ended;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
        : "=r"(ended)
        : "r"(address()), "r"(parity)
        : "memory");
    return ended;
  }

  __device__ void wait(int parity) const {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; "
        "}" ::"r"(address()),
        "r"(parity)
        : "memory");
#else
    while (!has_ended(parity)) __nanosleep(20);
#endif
  }

  __device__ uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

/// How long the L2 cache keeps what a copy reads.
struct CachePolicy {
  uint64_t bits;

  __device__ static CachePolicy normal() {
    uint64_t bits;
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(bits));
    return {bits};
  }

  __device__ static CachePolicy read_once() {
    uint64_t bits;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(bits));
    return {bits};
  }
};

/// A cp.async without a CachePolicy: with one, CUDA 13.0 can emit an illegal instruction for sm_90.
__device__ inline void copy_16_bytes(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

__device__ __forceinline__ void copy_float(uint32_t to, const float* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

/// A thread that called `copy_16_bytes` calls this before it ends.
__device__ inline void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Starts a TMA copy of a multiple of 16 bytes. Only for sm_90 and later.
__device__ inline void copy_bulk(uint32_t to, const void* from, int bytes, CachePolicy policy,
                                 const Mbarrier& barrier) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier.address()), "l"(policy.bits)
      : "memory");
#endif
}

/// Starts a TMA prefetch of a multiple of 16 bytes into L2. It does nothing before sm_90.
__device__ inline void prefetch_bulk(const void* from, int bytes, CachePolicy policy) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from),
               "r"(bytes), "l"(policy.bits));
#endif
}

}  // namespace foveal::cuda
