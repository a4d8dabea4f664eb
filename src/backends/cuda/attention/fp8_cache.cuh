#pragma once

// Quantizing and dequantizing an FP8 KV cache, whose chunks are eight E4M3 values.

#include "backends/cuda/attention/layout.h"
#include "backends/cuda/ptx/primitives.cuh"
#include "ops/fp8.h"

namespace foveal::cuda {

/// As `to_e4m3`, for two values times `factor`.
template <class T>
__device__ __forceinline__ uint32_t quantize_pair(uint32_t values, float factor) {
  auto [low, high] = unpack<T>(values);
  low *= factor;
  high *= factor;
#if __CUDA_ARCH__ >= 890
  uint16_t quantized;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(quantized) : "f"(high), "f"(low));
  return quantized;
#else
  return to_e4m3(low) | to_e4m3(high) << 8;
#endif
}

template <class T>
__device__ __forceinline__ uint2 quantize_chunk(uint4 values, float factor) {
  return {quantize_pair<T>(values.x, factor) | quantize_pair<T>(values.y, factor) << 16,
          quantize_pair<T>(values.z, factor) | quantize_pair<T>(values.w, factor) << 16};
}

/// Converts two E4M3 values to a pair of T. It is exact, and NaN stays NaN.
template <class T>
__device__ __forceinline__ uint32_t dequantize_pair(uint16_t quantized) {
  uint32_t halves;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(quantized));
#else
  // Shifted into a float16's bits, an E4M3 value reads as 1/256 of itself. Only NaN carries when
  // one is added to it, and the carry fills the exponent.
  const uint32_t spread = __byte_perm(quantized, 0, 0x1404);
  const uint32_t sizes = spread >> 1 & 0x3f803f80;
  const uint32_t bits = (spread & 0x80008000) | sizes | ((sizes + 0x00800080) & 0x40004000);
  asm("mul.f16x2 %0, %1, %2;" : "=r"(halves) : "r"(bits), "r"(0x5c005c00));
#endif
  return repack<__half, T>(halves);
}

template <class T>
__device__ __forceinline__ uint4 dequantize_chunk(uint2 quantized) {
  return {dequantize_pair<T>(quantized.x), dequantize_pair<T>(quantized.x >> 16),
          dequantize_pair<T>(quantized.y), dequantize_pair<T>(quantized.y >> 16)};
}

/// Has a warp start copying kBytes / 2 of FP8 to the second half of kBytes of shared memory.
template <int kBytes>
__device__ __forceinline__ void copy_fp8(uint32_t to, const std::byte* from) {
  const int own = threadIdx.x % kWarpSize * kChunkBytes;
#pragma unroll 4
  for (int at = 0; at < kBytes / 2; at += kWarpSize * kChunkBytes) {
    copy_async(to + kBytes / 2 + own + at, from + own + at);
  }
  commit_copies();
}

/// Once those copies are complete, has the same warp turn them into kBytes of a 16-bit tile. What
/// it writes never overtakes what it has still to read.
template <class T, int kBytes>
__device__ __forceinline__ void dequantize_tile(std::byte* tile) {
  constexpr int kBatch = 4;
  static_assert(kBytes % (kBatch * kWarpSize * kChunkBytes) == 0);
  const int lane = threadIdx.x % kWarpSize;
  const auto* from = reinterpret_cast<const uint2*>(tile + kBytes / 2 +
                                                    fp8_offset(kPatchChannels, lane % 8, lane / 8));
  auto* to = reinterpret_cast<uint4*>(tile) + lane;
  __syncwarp();
#pragma unroll 1
  for (int first = 0; first < kBytes / kChunkBytes; first += kBatch * kWarpSize) {
    uint2 quantized[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) quantized[i] = from[first + i * kWarpSize];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kBatch; ++i) to[first + i * kWarpSize] = dequantize_chunk<T>(quantized[i]);
  }
}

}  // namespace foveal::cuda
