// The whole delta rule op a token at a time, for heads of other sizes than kDeltaHead, and for
// prompts with unaligned rows. A block takes one value head of one sequence, whose state is a piece
// (kernels.h). Sᵀ stays in global memory, where a warp takes a row at a time; step.cu has the rule.

#include "backends/cuda/delta/head.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda::delta {
namespace {

constexpr int kGeneralThreads = kLargestDeltaHead;

/// Convolves one channel of a row, which is the sequence's token at `index`, and keeps its input.
__device__ float convolve_channel(const DeltaParams& p, const Piece& piece, int row, int index,
                                  int channel) {
  const auto history = [&](int token) {
    return Matrix{.data = piece.inputs_of<uint16_t>(token), .dtype = p.out.dtype};
  };
  const int column = input_column(p.layer, blockIdx.x, channel);
  const float* last_tap = p.layer.convolution + (column + 1) * p.layer.taps - 1;
  const float input = load(p.in.qkv, row, column);
  float sum = input * *last_tap;
#pragma unroll 1
  for (int back = 1; back < p.layer.taps && back <= index; ++back) {
    sum += load(history(index - back), 0, channel) * last_tap[-back];
  }
  store(history(index), 0, channel, input);
  return silu(sum);
}

/// Sᵀ[row][column] after the first `logged` entries of the log.
__device__ float replayed(const Piece& piece, int logged, int row, int column) {
  const int keys = piece.layer.key_size;
  float value = piece.state()[row * keys + column];
#pragma unroll 1
  for (int i = 0; i < logged; ++i) {
    const float* entry = piece.entry(i);
    value = fmaf(entry[keys + row], entry[column], entry[keys + piece.layer.value_size] * value);
  }
  return value;
}

__global__ void __launch_bounds__(kGeneralThreads) general(const __grid_constant__ DeltaParams p) {
  __shared__ float channels[3 * kLargestDeltaHead];
  __shared__ float changes[kLargestDeltaHead];
  __shared__ float o[kLargestDeltaHead];
  const int head = blockIdx.x;
  const int keys = p.layer.key_size;
  const int values = p.layer.value_size;
  const int thread = threadIdx.x;
  const float* q = channels;
  const float* k = channels + keys;
  const float* v = channels + 2 * keys;
  const auto dot = [&](const float* a, const float* b, int size) {
    return block_reduce(thread < size ? a[thread] * b[thread] : 0.0f, Sum{});
  };

  let_next_start();
  const bool decodes = p.first_sequence + blockIdx.y < p.batch.decode_sequences;
  const Sequence sequence(p, p.first_sequence + blockIdx.y);
  const Piece piece = sequence.piece(p, head);
  const DecayRule rule(p.layer, head);
  wait_for_inputs();
  int logged = sequence.logged(piece);
  for (int t = 0; t < sequence.rows; ++t) {
    const int row = sequence.first_row + t;
    const int index = sequence.first_index + t;
    const bool settles = !decodes || t == 0;
#pragma unroll 1
    for (int channel = thread; channel < p.layer.channels(); channel += kGeneralThreads) {
      channels[channel] = convolve_channel(p, piece, row, index, channel);
    }
    __syncthreads();
    const float query_scale = inverse_length(dot(q, q, keys)) * rsqrtf(keys);
    const float key_scale = inverse_length(dot(k, k, keys));
    const float overlap = dot(q, k, keys);
    const float decay = expf(rule.logarithm(load(p.in.a, row, head)));
    const float beta = logistic(load(p.in.b, row, head));
    for (int j = thread / kWarpSize; j < values; j += kGeneralThreads / kWarpSize) {
      float with_key = 0;
      float with_query = 0;
      for (int i = thread % kWarpSize; i < keys; i += kWarpSize) {
        const float value = index > 0 ? replayed(piece, logged, j, i) : 0;
        if (settles) piece.state()[j * keys + i] = value;
        with_key += value * k[i];
        with_query += value * q[i];
      }
      with_key = decay * warp_reduce(with_key, Sum{});
      with_query = decay * warp_reduce(with_query, Sum{});
      if (thread % kWarpSize != 0) continue;
      changes[j] = key_scale * beta * (v[j] - key_scale * with_key);
      o[j] = query_scale * (with_query + changes[j] * overlap);
    }
    __syncthreads();
    if (settles) logged = 0;
    if (settles && thread == 0) piece.header().settled = index;
    float* entry = piece.entry(logged++);
    if (thread < keys) entry[thread] = k[thread];
    if (thread < values) entry[keys + thread] = changes[thread];
    if (thread == 0) entry[keys + values] = decay;

    const float scale = rsqrtf(dot(o, o, values) / values + p.layer.norm_epsilon);
    if (thread < values) {
      const int column = head * values + thread;
      const float gate = p.layer.norm_weight[thread] * silu(load(p.in.z, row, column));
      store(p.out, row, column, o[thread] * scale * gate);
    }
  }
}

}  // namespace
}  // namespace foveal::cuda::delta

namespace foveal::cuda {

DeltaKernel delta_general_kernel() { return {delta::general, delta::kGeneralThreads}; }

}  // namespace foveal::cuda
