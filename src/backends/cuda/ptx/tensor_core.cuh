#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

// ldmatrix and mma.sync on 16-bit values. In `load_matrices`, each eight lanes give the addresses
// of the rows of one 8 x 8 matrix in shared memory.

namespace foveal::cuda {

__device__ __forceinline__ void load_matrices(uint32_t (&to)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

/// sums[0..3] += a (16 x 16) × b (16 x 8).
template <class T>
__device__ __forceinline__ void mma(float* sums, const uint32_t* a, uint32_t b0, uint32_t b1) {
#define FOVEAL_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, __half>) {
    FOVEAL_MMA("f16");
  } else {
    FOVEAL_MMA("bf16");
  }
#undef FOVEAL_MMA
}

/// Keeps the compiler from moving uses of registers across this point.
template <int kCount>
__device__ __forceinline__ void pin(float (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}

template <int kCount>
__device__ __forceinline__ void pin(uint32_t (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}

}  // namespace foveal::cuda
