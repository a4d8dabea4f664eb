#pragma once

// The running softmax of 16 rows, on the accumulators that both `mma` and `wgmma` produce: element
// i of a lane is row lane / 4 + 8 × half_of(i), column 2 × (lane % 4) + column_of(i).

#include <cmath>

#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/attention/primitives.cuh"

namespace foveal::cuda {

__device__ constexpr int half_of(int element) { return element / 2 % 2; }
__device__ constexpr int column_of(int element) { return element / 4 * 8 + element % 2; }

__device__ __forceinline__ float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

/// The keys that a row sees, both ends included.
struct Visible {
  int first;
  int last;
};

template <int kCount>
__device__ __forceinline__ void cap_scores(float (&scores)[kCount], const ScoreRule& rule) {
  if (rule.cap_scale <= 0) return;
  // The tanh instruction is good to 2^-11 only, and the cap multiplies that error.
  const float scale = rule.cap_scale * static_cast<float>(2 * M_LOG2E);
#pragma unroll
  for (float& score : scores) score = 1 - __fdividef(2, fast_exp2(score * scale) + 1);
}

/// Hides the keys that the lane's two rows do not see. `by_all` is what every row of the warp sees.
template <int kCount>
__device__ __forceinline__ void mask_scores(float (&scores)[kCount], int first_key,
                                            const Visible (&rows)[2], const Visible& by_all) {
  const int key = first_key + threadIdx.x % 4 * 2;
  if (first_key < by_all.first) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (column_of(i) < rows[half_of(i)].first - key) scores[i] = -INFINITY;
    }
  }
  if (first_key + 2 * kCount - 1 > by_all.last) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (column_of(i) > rows[half_of(i)].last - key) scores[i] = -INFINITY;
    }
  }
}

class RunningSoftmax {
 public:
  /// Turns scores into weights, relative to the largest score so far.
  template <int kCount>
  __device__ __forceinline__ void weigh(float (&scores)[kCount], const ScoreRule& rule) {
    float tops[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < kCount; ++i) tops[i % 4] = fmaxf(tops[i % 4], scores[i]);

    float shift[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = fmaxf(tops[2 * half], tops[2 * half + 1]);
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
      top = fmaxf(max_[half], top * rule.log2_scale);
      shift[half] = top == -INFINITY ? 0 : top;  // The row has seen no key yet.
      decay_[half] = fast_exp2(max_[half] - shift[half]);
      max_[half] = top;
      sum_[half] *= decay_[half];
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      scores[i] = fast_exp2(fmaf(scores[i], rule.log2_scale, -shift[half_of(i)]));
      sum_[half_of(i)] += scores[i];
    }
  }

  /// Brings sums of values from before the last `weigh` to the scale of its weights.
  template <int kCount>
  __device__ __forceinline__ void rescale(float (&values)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] *= decay_[half_of(i)];
  }

  /// The base-2 logarithm of the factor that the row's weights were divided by.
  __device__ float max(int half) const { return max_[half]; }

  /// The sum of the row's weights. All 32 lanes must call it together.
  __device__ float sum(int half) const {
    const float sum = sum_[half] + __shfl_xor_sync(kAllLanes, sum_[half], 1);
    return sum + __shfl_xor_sync(kAllLanes, sum, 2);
  }

 private:
  float max_[2] = {-INFINITY, -INFINITY};
  float sum_[2] = {};  // Of this lane's columns.
  float decay_[2] = {};
};

/// Rounds weights to the left operand of their product with values: four words for 16 keys.
template <class T, int kCount>
__device__ __forceinline__ void pack_weights(uint32_t (&to)[kCount / 2],
                                             const float (&weights)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) to[i] = pack<T>(weights[2 * i], weights[2 * i + 1]);
}

/// Writes four channels of an output head, less those past its size.
__device__ __forceinline__ void store_channels(const HeadRows& out, int size, uint16_t* head,
                                               int channel, uint2 values) {
  if (out.aligned) {
    if (channel < size) *reinterpret_cast<uint2*>(head + channel) = values;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (channel + i < size) head[channel + i] = (i < 2 ? values.x : values.y) >> (i % 2 * 16);
  }
}

}  // namespace foveal::cuda
