#pragma once

// Hopper's warpgroup products, on tiles as layout.h describes them. Only for sm_90a.

#include <cstdint>
#include <type_traits>

#include "backends/cuda/attention/layout.h"
#include "backends/cuda/attention/primitives.cuh"

namespace foveal::cuda {

/// An unswizzled operand. Its 8 x 8 matrices lie `inner_bytes` apart along the dimension that is
/// summed over, and `outer_bytes` apart along the other.
__device__ __forceinline__ uint64_t describe(uint32_t address, int inner_bytes, int outer_bytes) {
  return uint64_t(outer_bytes >> 4) << 32 | ((address >> 4) + (inner_bytes >> 4 << 16));
}

/// Waits until at most kPending of the products started are unfinished, `result` not among them.
template <int kPending, int kCount>
__device__ __forceinline__ void wait_for_product(float (&result)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  pin(result);
}

// The instruction names each accumulator, so each shape has a text of its own.
#define FOVEAL_NAMES_32                                                    \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FOVEAL_NAMES_40 FOVEAL_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define FOVEAL_NAMES_64                                           \
  FOVEAL_NAMES_40                                                 \
  ", %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51," \
  " %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FOVEAL_SUMS_8(i)                                                                     \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), "+f"(sums[i + 4]), \
      "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])
#define FOVEAL_SUMS_32 FOVEAL_SUMS_8(0), FOVEAL_SUMS_8(8), FOVEAL_SUMS_8(16), FOVEAL_SUMS_8(24)
#define FOVEAL_SUMS_40 FOVEAL_SUMS_32, FOVEAL_SUMS_8(32)
#define FOVEAL_SUMS_64 FOVEAL_SUMS_40, FOVEAL_SUMS_8(40), FOVEAL_SUMS_8(48), FOVEAL_SUMS_8(56)
#define FOVEAL_WGMMA_OF(type, columns, count, operands, ...)                         \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type \
               " {" FOVEAL_NAMES_##count "}, " operands ";"                          \
               : FOVEAL_SUMS_##count                                                 \
               : __VA_ARGS__)
#define FOVEAL_WGMMA(...)                    \
  if constexpr (std::is_same_v<T, __half>) { \
    FOVEAL_WGMMA_OF("f16", __VA_ARGS__);     \
  } else {                                   \
    FOVEAL_WGMMA_OF("bf16", __VA_ARGS__);    \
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
  static_assert(kColumns == 64 || kColumns == 80 || kColumns == 128);
#define FOVEAL_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)
  if constexpr (kColumns == 64) {
    FOVEAL_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", FOVEAL_INPUTS)
  } else if constexpr (kColumns == 80) {
    FOVEAL_WGMMA(80, 40, "{%40, %41, %42, %43}, %44, 1, 1, 1, 1", FOVEAL_INPUTS)
  } else {
    FOVEAL_WGMMA(128, 64, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", FOVEAL_INPUTS)
  }
}

__device__ __forceinline__ void begin_product() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_product() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Starts scores = queries × keysᵀ, for 64 queries and 2 × kCount keys.
template <class T, int kWidth, int kCount>
__device__ __forceinline__ void start_scores(float (&scores)[kCount], uint32_t queries,
                                             uint32_t keys) {
  const auto operand = [](uint32_t tile, int chunk) {
    return describe(tile, tile_offset(kWidth, 0, 1), tile_bytes(kWidth, 8)) +
           (tile_offset(kWidth, 0, chunk) >> 4);
  };
  begin_product();
  multiply_tiles<T, 2 * kCount, false>(scores, operand(queries, 0), operand(keys, 0));
#pragma unroll
  for (int chunk = 2; chunk < kWidth / kChunkChannels; chunk += 2) {
    multiply_tiles<T, 2 * kCount, true>(scores, operand(queries, chunk), operand(keys, chunk));
  }
  commit_product();
}

/// Starts sums += weights × values, for 64 queries and 4 × kWords keys.
template <class T, int kWidth, int kWords>
__device__ __forceinline__ void start_values(float (&sums)[kWidth / 2],
                                             const uint32_t (&weights)[kWords], uint32_t values) {
  constexpr int kColumns = kWidth < 128 ? kWidth : 128;
  const uint64_t tile = describe(values, tile_bytes(kWidth, 8), tile_offset(kWidth, 0, 1));
  begin_product();
#pragma unroll
  for (int key = 0; key < 4 * kWords; key += 16) {
#pragma unroll
    for (int column = 0; column < kWidth; column += kColumns) {
      const int offset = tile_offset(kWidth, key, column / kChunkChannels);
      multiply_registers<T, kColumns>(&sums[column / 2], &weights[key / 4], tile + (offset >> 4));
    }
  }
  commit_product();
}

}  // namespace foveal::cuda
