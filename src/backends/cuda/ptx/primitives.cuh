#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/ptx/async_copy.cuh"
#include "backends/cuda/ptx/tensor_core.cuh"

namespace foveal::cuda {

template <class T>
__device__ __forceinline__ uint32_t pack(float low, float high) {
  uint32_t bits;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

template <class T>
__device__ __forceinline__ float2 unpack(uint32_t bits) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(reinterpret_cast<const __half2&>(bits));
  } else {
    return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000)};
  }
}

template <class From, class To>
__device__ __forceinline__ uint32_t repack(uint32_t bits) {
  if constexpr (std::is_same_v<From, To>) {
    return bits;
  } else {
    const auto [low, high] = unpack<From>(bits);
    return pack<To>(low, high);
  }
}

/// Among four neighbouring lanes, lane i gets word i of each.
__device__ __forceinline__ void transpose_words(uint32_t (&words)[4], int lane) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if (low & bit) continue;
      const bool upper = lane & bit;
      const uint32_t got = __shfl_xor_sync(kAllLanes, upper ? words[low] : words[low + bit], bit);
      words[low + bit] = upper ? words[low + bit] : got;
      words[low] = upper ? got : words[low];
    }
  }
}

/// Starts copying 16 bytes to shared memory, or zeros in their place.
__device__ __forceinline__ void copy_async(uint32_t to, const void* from, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(present ? 16 : 0)
               : "memory");
}

__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ __forceinline__ void load_matrices_transposed(uint32_t (&to)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

}  // namespace foveal::cuda
