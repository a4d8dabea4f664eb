#pragma once

// wgmma, Hopper's asynchronous warpgroup MMA. Only for sm_90a.

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "backends/cuda/ptx/tensor_core.cuh"

// The instruction names each accumulator, so each shape has a text of its own.
// clang-format off
#define FOVEAL_TEN(t) \
  ", %" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9"
#define FOVEAL_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define FOVEAL_NAMES_24 FOVEAL_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define FOVEAL_NAMES_30 FOVEAL_NAMES_16 ", %16, %17, %18, %19" FOVEAL_TEN(2)
#define FOVEAL_NAMES_32 FOVEAL_NAMES_30 ", %30, %31"
#define FOVEAL_NAMES_36 FOVEAL_NAMES_32 ", %32, %33, %34, %35"
#define FOVEAL_NAMES_40 FOVEAL_NAMES_30 FOVEAL_TEN(3)
#define FOVEAL_NAMES_48 FOVEAL_NAMES_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define FOVEAL_NAMES_60 FOVEAL_NAMES_40 FOVEAL_TEN(4) FOVEAL_TEN(5)
#define FOVEAL_NAMES_64 FOVEAL_NAMES_60 ", %60, %61, %62, %63"
#define FOVEAL_NAMES_128 \
  FOVEAL_NAMES_60 FOVEAL_TEN(6) FOVEAL_TEN(7) FOVEAL_TEN(8) FOVEAL_TEN(9) FOVEAL_TEN(10) \
  FOVEAL_TEN(11) ", %120, %121, %122, %123, %124, %125, %126, %127"

#define FOVEAL_SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define FOVEAL_SUMS_8(i) FOVEAL_SUMS_4(i), FOVEAL_SUMS_4((i) + 4)
#define FOVEAL_SUMS_16(i) FOVEAL_SUMS_8(i), FOVEAL_SUMS_8((i) + 8)
#define FOVEAL_SUMS_24(i) FOVEAL_SUMS_16(i), FOVEAL_SUMS_8((i) + 16)
#define FOVEAL_SUMS_32(i) FOVEAL_SUMS_16(i), FOVEAL_SUMS_16((i) + 16)
#define FOVEAL_SUMS_36(i) FOVEAL_SUMS_32(i), FOVEAL_SUMS_4((i) + 32)
#define FOVEAL_SUMS_40(i) FOVEAL_SUMS_32(i), FOVEAL_SUMS_8((i) + 32)
#define FOVEAL_SUMS_48(i) FOVEAL_SUMS_32(i), FOVEAL_SUMS_16((i) + 32)
#define FOVEAL_SUMS_64(i) FOVEAL_SUMS_32(i), FOVEAL_SUMS_32((i) + 32)
#define FOVEAL_SUMS_128(i) FOVEAL_SUMS_64(i), FOVEAL_SUMS_64((i) + 64)

#define FOVEAL_WGMMA_OF(type, columns, count, operands, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type \
               " {" FOVEAL_NAMES_##count "}, " operands ";" : FOVEAL_SUMS_##count(0) : __VA_ARGS__)

/// FOVEAL_WGMMA(columns, count, operands, inputs...) starts a wgmma in the type T, into `count`
/// floats of `sums`. The text `operands` numbers its inputs from `count` on.
#define FOVEAL_WGMMA(...) \
  if constexpr (std::is_same_v<T, __half>) { \
    FOVEAL_WGMMA_OF("f16", __VA_ARGS__); \
  } else { \
    FOVEAL_WGMMA_OF("bf16", __VA_ARGS__); \
  }
// clang-format on

namespace foveal::cuda {

/// Eight rows of 128 bytes, within which 16-byte pieces are swizzled.
inline constexpr int kSwizzleBytes = 1024;

/// The wgmma descriptor of an operand whose rows lie in such groups, one after the other.
__device__ __forceinline__ uint64_t describe_swizzled(uint32_t address) {
  return uint64_t{1} << 62 | uint64_t{kSwizzleBytes >> 4} << 32 | (address & 0x3ffff) >> 4;
}

/// The wgmma descriptor of an unswizzled operand. Its 8 x 8 matrices lie `inner_bytes` apart along
/// the dimension that is summed over, and `outer_bytes` apart along the other.
__device__ __forceinline__ uint64_t describe(uint32_t address, int inner_bytes, int outer_bytes) {
  return uint64_t(outer_bytes >> 4) << 32 | (((address & 0x3ffff) >> 4) + (inner_bytes >> 4 << 16));
}

__device__ __forceinline__ void begin_wgmma() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_wgmma() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until at most kPending of the committed wgmma groups are unfinished.
template <int kPending>
__device__ __forceinline__ void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

}  // namespace foveal::cuda
