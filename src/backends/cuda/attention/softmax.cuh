#pragma once

// The running softmax of 16 rows, on the accumulators that both `mma` and `wgmma` produce: element
// i of a lane is row lane / 4 + 8 × half_of(i), column 2 × (lane % 4) + column_of(i).

#include <cmath>

#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/ptx/primitives.cuh"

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
  for (int i = 0; i < kCount; ++i) scores[i] = 1 - __fdividef(2, fast_exp2(scores[i] * scale) + 1);
}

/// Hides the keys that the lane's two rows do not see. `by_all` is what every row of the warp sees.
template <int kCount>
__device__ __forceinline__ void mask_scores(float (&scores)[kCount], int first_key,
                                            const Visible& upper, const Visible& lower,
                                            const Visible& by_all) {
  const int key = first_key + threadIdx.x % 4 * 2;
  if (first_key < by_all.first) {
    const int firsts[2] = {upper.first - key, lower.first - key};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (column_of(i) < firsts[half_of(i)]) scores[i] = -INFINITY;
    }
  }
  if (first_key + 2 * kCount - 1 > by_all.last) {
    const int lasts[2] = {upper.last - key, lower.last - key};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (column_of(i) > lasts[half_of(i)]) scores[i] = -INFINITY;
    }
  }
}

/// Weights are relative to a row's reference score. As in FlashAttention-4, that follows the
/// largest score only when it has fallen well behind, so most steps have nothing to rescale. All 32
/// lanes must call each function together.
class RunningSoftmax {
 public:
  /// Turns scores into weights.
  template <int kCount>
  __device__ __forceinline__ void weigh(float (&scores)[kCount], const ScoreRule& rule) {
    float tops[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < kCount; ++i) tops[i % 4] = fmaxf(tops[i % 4], scores[i]);
    const float upper = fmaxf(tops[0], tops[1]) * rule.log2_scale;
    const float lower = fmaxf(tops[2], tops[3]) * rule.log2_scale;
    moved_ = __any_sync(kAllLanes, is_far_ahead(0, upper) || is_far_ahead(1, lower));
    if (moved_) [[unlikely]] {
      follow(0, upper);
      follow(1, lower);
    }

    const float shifts[2] = {shift(0), shift(1)};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      scores[i] = fast_exp2(fmaf(scores[i], rule.log2_scale, -shifts[half_of(i)]));
      sums_[half_of(i)] += scores[i];
    }
  }

  /// Does the work of `weigh` and `pack_weights` without looking for the largest score, and leaves
  /// nothing to rescale. It fails, with nothing changed but `weights`, if their sum shows that a
  /// reference must move.
  template <class T, int kCount>
  __device__ __forceinline__ bool try_weigh(const float (&scores)[kCount], const ScoreRule& rule,
                                            uint32_t (&weights)[kCount / 2]) {
    constexpr float kLargestSum = kCount / 2 << static_cast<int>(kMaxLead);
    float sums[2];
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const int half = half_of(i);
      const float low = fast_exp2(fmaf(scores[i], rule.log2_scale, -references_[half]));
      const float high = fast_exp2(fmaf(scores[i + 1], rule.log2_scale, -references_[half]));
      sums[half] = (i < 4 ? low : sums[half] + low) + high;
      weights[i / 2] = pack<T>(low, high);
    }
    if (!__all_sync(kAllLanes, sums[0] <= kLargestSum && sums[1] <= kLargestSum)) return false;
    moved_ = false;
    sums_[0] += sums[0];
    sums_[1] += sums[1];
    return true;
  }

  /// Brings sums of values from before the last `weigh` to the scale of its weights.
  template <int kCount>
  __device__ __forceinline__ void rescale(float (&values)[kCount]) const {
    if (!moved_) [[likely]]
      return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] *= decays_[half_of(i)];
  }

  /// The base-2 logarithm of the factor that the row's weights were divided by.
  __device__ float reference(int half) const { return references_[half]; }

  /// The sum of the row's weights.
  __device__ float sum(int half) const {
    const float sum = sums_[half] + __shfl_xor_sync(kAllLanes, sums_[half], 1);
    return sum + __shfl_xor_sync(kAllLanes, sum, 2);
  }

 private:
  static constexpr float kMaxLead = 8;  // Weights stay below 2^8, which float16 holds.

  __device__ bool is_far_ahead(int half, float top) const {
    return top > references_[half] + kMaxLead;
  }

  /// A row that has seen no key has no reference yet.
  __device__ float shift(int half) const {
    return references_[half] == -INFINITY ? 0 : references_[half];
  }

  __device__ __forceinline__ void follow(int half, float top) {
    top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
    top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
    const bool moves = is_far_ahead(half, top);
    decays_[half] = moves ? fast_exp2(references_[half] - top) : 1;
    sums_[half] *= decays_[half];
    if (moves) references_[half] = top;
  }

  float references_[2] = {-INFINITY, -INFINITY};
  float sums_[2] = {};  // Of this lane's columns.
  float decays_[2] = {};
  bool moved_ = false;
};

/// Rounds weights to the A operand of their MMA with the values: four words for 16 keys.
template <class T, int kCount>
__device__ __forceinline__ void pack_weights(uint32_t (&to)[kCount / 2],
                                             const float (&weights)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) to[i] = pack<T>(weights[2 * i], weights[2 * i + 1]);
}

/// Writes four channels of an output head at `first` and at every 16th after it, up to its size.
template <int kQuads>
__device__ __forceinline__ void store_channels(const HeadRows& out, int size, uint16_t* head,
                                               int first, const uint2 (&quads)[kQuads]) {
  uint16_t* to = head + first;
  const int remaining = size - first;
  __builtin_assume(__isGlobal(to));
  if (out.aligned) {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      if (16 * i < remaining) *reinterpret_cast<uint2*>(to + 16 * i) = quads[i];
    }
    return;
  }
#pragma unroll 1
  for (int channel = 0; channel < 4; ++channel) {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const uint32_t pair = channel < 2 ? quads[i].x : quads[i].y;
      if (16 * i + channel < remaining) to[16 * i + channel] = pair >> (channel % 2 * 16);
    }
  }
}

}  // namespace foveal::cuda
