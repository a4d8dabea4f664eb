#pragma once

// What every kernel of the delta rule needs to know of a head and a sequence.

#include "backends/cuda/delta/kernels.h"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/reduce.cuh"

namespace foveal::cuda::delta {

/// The channels that one value head convolves, where heads are of kDeltaHead.
inline constexpr int kHeadChannels = 3 * kDeltaHead;

struct Sequence {
  int first_row;
  int rows;
  bool has_state;
  const PageId* table;

  __device__ Sequence(const DeltaParams& p, int index)
      : first_row(p.batch.query_starts[index]),
        rows(p.batch.query_starts[index + 1] - first_row),
        has_state(p.batch.context_lengths[index] > rows),
        table(p.batch.pages + p.batch.table_starts[index * p.batch.groups + p.pages.group]) {}

  __device__ float* piece(const DeltaParams& p, int head) const {
    const StatePages::Place place = p.pages.places[head];
    return reinterpret_cast<float*>(p.pages.base + table[place.page] * p.pages.page_stride +
                                    place.offset);
  }
};

/// The convolution's last inputs in a piece of a head of kDeltaHead.
template <class T>
__device__ T* history_of(float* piece) {
  return reinterpret_cast<T*>(piece + kDeltaHead * kDeltaHead);
}

/// The column of qkv that is number `channel` of a value head's q, k and v.
__device__ inline int input_column(const DeltaLayer& layer, int head, int channel) {
  const int size = layer.key_size;
  const int key_head = head / layer.group;
  if (channel < size) return key_head * size + channel;
  if (channel < 2 * size) return (layer.key_heads + key_head - 1) * size + channel;
  return 2 * (layer.key_heads - 1) * size + head * layer.value_size + channel;
}

inline constexpr float kLog2E = 1.44269504f;

/// This and `logistic` flush subnormal numbers, which saves half of their instructions.
__device__ inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float logistic(float x) {
  float result = 1 + power_of_two(-kLog2E * x);
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(result));
  return result;
}

__device__ inline float silu(float x) { return x * logistic(x); }

__device__ inline float inverse_length(float squares) { return rsqrtf(squares + 1e-6f); }

/// The constants of a value head's decay.
struct DecayRule {
  float rate;
  float bias;

  __device__ DecayRule(const DeltaLayer& layer, int head)
      : rate(expf(layer.decay_log[head])), bias(layer.step_bias[head]) {}

  __device__ float logarithm(float a) const {
    const float x = a + bias;
    return -rate * (fmaxf(x, 0) + log1pf(expf(-fabsf(x))));
  }
};

/// The sum over each aligned run of kLanes lanes.
template <int kLanes>
__device__ float lanes_sum(float value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

}  // namespace foveal::cuda::delta
