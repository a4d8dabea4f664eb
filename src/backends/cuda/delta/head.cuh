#pragma once

// What every kernel of the delta rule needs to know of a head and a sequence.

#include "backends/cuda/delta/kernels.h"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/reduce.cuh"

namespace foveal::cuda::delta {

/// The channels that one value head convolves, where heads are of kDeltaHead.
inline constexpr int kHeadChannels = 3 * kDeltaHead;

/// The parts of a piece (kernels.h).
struct Piece {
  const DeltaLayer& layer;
  std::byte* bytes;

  __device__ float* state() const { return reinterpret_cast<float*>(bytes); }
  __device__ PieceHeader& header() const {
    return *reinterpret_cast<PieceHeader*>(bytes + layer.header_offset());
  }
  __device__ float* entry(int index) const {
    return reinterpret_cast<float*>(bytes + layer.log_offset()) + index * layer.entry_floats();
  }

  /// The convolution's inputs for the token at `index` of the sequence.
  template <class T>
  __device__ T* inputs_of(unsigned index) const {
    return reinterpret_cast<T*>(bytes + layer.ring_offset()) +
           index % layer.ring_tokens * layer.channels();
  }
};

/// A log entry of a head of kDeltaHead.
struct alignas(16) LogEntry {
  float key[kDeltaHead];
  float change[kDeltaHead];
  float decay;
};

struct Sequence {
  int first_row;
  int rows;
  int first_index;  // Of its first new token. At 0, its pieces hold garbage.
  const PageId* table;

  __device__ Sequence(const DeltaParams& p, int index)
      : first_row(p.batch.query_starts[index]),
        rows(p.batch.query_starts[index + 1] - first_row),
        first_index(p.batch.context_lengths[index] - rows),
        table(p.batch.pages + p.batch.table_starts[index * p.batch.groups + p.pages.group]) {}

  __device__ bool has_state() const { return first_index > 0; }

  __device__ Piece piece(const DeltaParams& p, int head) const {
    const StatePages::Place place = p.pages.places[head];
    return {p.layer, p.pages.base + table[place.page] * p.pages.page_stride + place.offset};
  }

  /// The entries of a piece's log that come before the new tokens. The bounds are for padding
  /// sequences and benchmarks, whose pieces may hold anything.
  __device__ int logged(const Piece& piece) const {
    if (!has_state()) return 0;
    const unsigned count = first_index - static_cast<unsigned>(__ldcg(&piece.header().settled));
    return min(count, piece.layer.log_tokens);
  }
};

/// The column of qkv that is number `channel` of a value head's q, k and v.
__device__ inline int input_column(const DeltaLayer& layer, int head, int channel) {
  const int size = layer.key_size;
  const int key_head = head / layer.group;
  if (channel < size) return key_head * size + channel;
  if (channel < 2 * size) return (layer.key_heads + key_head - 1) * size + channel;
  return 2 * (layer.key_heads - 1) * size + head * layer.value_size + channel;
}

inline constexpr float kLog2E = 1.44269504f;

/// This and `reciprocal` flush subnormal numbers, which saves half of their instructions.
__device__ inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float logistic(float x) { return reciprocal(1 + power_of_two(-kLog2E * x)); }

__device__ inline float silu(float x) { return x * logistic(x); }

/// silu(x), given -log2(e) x. It saves an instruction where x is a weighted sum anyway.
__device__ inline float silu_of_exponent(float y) {
  return y * reciprocal(fmaf(power_of_two(y), -kLog2E, -kLog2E));
}

__device__ inline void prefetch_line(const void* line) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

/// The same place in a later row of a 16-bit matrix, in a single instruction.
template <class Element>
__device__ Element* rows_after(Element* place, int rows, const Matrix& matrix) {
  using Byte = std::conditional_t<std::is_const_v<Element>, const std::byte, std::byte>;
  return reinterpret_cast<Element*>(reinterpret_cast<Byte*>(place) +
                                    int64_t{rows} * static_cast<int>(2 * matrix.stride));
}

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
