// The whole delta rule op a token at a time: convolution, state update, norm and gate. A block
// takes one value head of one sequence, whose state is a piece (kernels.h).
//
// A row of Sᵀ is one value channel, and needs no other row: with r = decay × row, the row becomes r
// + change × k, where change = beta × (v - r·k).

#include "backends/cuda/delta/head.cuh"
#include "backends/cuda/ptx/async_copy.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda::delta {
namespace {

constexpr int kStepThreads = 512;
constexpr int kRowLanes = 8;  // Lanes that share a row of Sᵀ.
constexpr int kRowQuads = kDeltaHead / 4;
constexpr int kLaneQuads = kRowQuads / kRowLanes;
constexpr int kRowsAtOnce = kStepThreads / kRowLanes;
constexpr int kLaneRows = kDeltaHead / kRowsAtOnce;

__device__ float dot(float4 a, float4 b, float sum) {
  return fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, sum))));
}

/// A thread's share of Sᵀ.
class HeldRows {
 public:
  __device__ HeldRows(const float* piece, bool has_state) {
#pragma unroll
    for (int i = 0; i < kLaneRows * kLaneQuads; ++i) {
      const int r = i / kLaneQuads;
      const int c = i % kLaneQuads;
      quads_[r][c] = has_state ? reinterpret_cast<const float4*>(piece)[place(r, c)] : float4{};
    }
  }

  /// Writes the new rows to `piece`, and their dot products with q to `o`. `channels` are q, k
  /// and v, not yet normalized.
  __device__ void update(const float* channels, float decay, float beta, float* piece,
                         float* o) const {
    const auto* queries = reinterpret_cast<const float4*>(channels);
    const auto* keys = reinterpret_cast<const float4*>(channels + kDeltaHead);
    float kk = 0;
    float recalled[kLaneRows] = {};
#pragma unroll
    for (int c = 0; c < kLaneQuads; ++c) {
      kk = dot(keys[quad(c)], keys[quad(c)], kk);
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r)
        recalled[r] = dot(quads_[r][c], keys[quad(c)], recalled[r]);
    }
    const float key_scale = inverse_length(lanes_sum<kRowLanes>(kk));
    float change[kLaneRows];
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      const float v = channels[2 * kDeltaHead + row(r)];
      change[r] = key_scale * beta * (v - decay * key_scale * lanes_sum<kRowLanes>(recalled[r]));
    }

    float qq = 0;
    float sums[kLaneRows] = {};
#pragma unroll
    for (int c = 0; c < kLaneQuads; ++c) {
      const float4 k = keys[quad(c)];
      const float4 q = queries[quad(c)];
      qq = dot(q, q, qq);
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) {
        const float4 old = quads_[r][c];
        const float4 updated{decay * old.x + change[r] * k.x, decay * old.y + change[r] * k.y,
                             decay * old.z + change[r] * k.z, decay * old.w + change[r] * k.w};
        reinterpret_cast<float4*>(piece)[place(r, c)] = updated;
        sums[r] = dot(updated, q, sums[r]);
      }
    }
    const float query_scale = inverse_length(lanes_sum<kRowLanes>(qq)) * rsqrtf(kDeltaHead);
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      const float sum = lanes_sum<kRowLanes>(sums[r]);
      if (threadIdx.x % kRowLanes == 0) o[row(r)] = query_scale * sum;
    }
  }

 private:
  __device__ static int row(int r) { return r * kRowsAtOnce + threadIdx.x / kRowLanes; }
  __device__ static int quad(int c) { return c * kRowLanes + threadIdx.x % kRowLanes; }
  __device__ static int place(int r, int c) { return row(r) * kRowQuads + quad(c); }

  float4 quads_[kLaneRows][kLaneQuads];
};

/// Decode, for heads of kDeltaHead and kDeltaTaps taps. Sᵀ is held in registers, 8 lanes to a row.
template <class T>
__global__ void __launch_bounds__(kStepThreads, 2) step(const DeltaParams p) {
  __shared__ alignas(16) float channels[kHeadChannels];
  __shared__ alignas(16) float o[kDeltaHead];
  __shared__ float decay;
  __shared__ float beta;
  const int head = blockIdx.x;
  const int row = blockIdx.y;
  const auto at = [&](const Matrix& matrix, int column) -> T& {
    return static_cast<T*>(matrix.data)[row * matrix.stride + column];
  };

  let_next_start();
  const Sequence sequence(p, row);
  float* piece = sequence.piece(p, head);
  T* history = history_of<T>(piece);
  if (threadIdx.x == 0 && sequence.has_state) {
    constexpr int kBytes = 4 * kDeltaHead * kDeltaHead + 2 * (kDeltaTaps - 1) * kHeadChannels;
    prefetch_bulk(piece, kBytes, CachePolicy::normal());
  }
  // The first threads convolve a channel each. The others each gate a channel of the output.
  static_assert(kStepThreads == kHeadChannels + kDeltaHead);
  const bool convolves = threadIdx.x < kHeadChannels;
  const int channel = convolves ? threadIdx.x : threadIdx.x - kHeadChannels;
  const int column = convolves ? input_column(p.layer, head, channel) : head * kDeltaHead + channel;
  const float4 taps = reinterpret_cast<const float4*>(p.layer.convolution)[column];
  float gate = convolves ? 0 : p.layer.norm_weight[channel];
  const DecayRule rule(p.layer, head);

  wait_for_inputs();
  const T input = convolves ? at(p.in.qkv, column) : at(p.in.z, column);
  const T a = at(p.in.a, head);
  const T b = at(p.in.b, head);
  T past[kDeltaTaps - 1] = {};
  if (convolves && sequence.has_state) {
#pragma unroll
    for (int i = 0; i < kDeltaTaps - 1; ++i) past[i] = history[i * kHeadChannels + channel];
  }
  const HeldRows rows(piece, sequence.has_state);
  if (convolves) {
    channels[channel] = silu(dot(taps, {past[0], past[1], past[2], input}, 0));
    history[channel] = past[1];
    history[kHeadChannels + channel] = past[2];
    history[2 * kHeadChannels + channel] = input;
  } else {
    gate *= silu(input);
    if (channel == 0) {
      decay = expf(rule.logarithm(a));
      beta = logistic(b);
    }
  }
  __syncthreads();
  rows.update(channels, decay, beta, piece, o);
  __syncthreads();
  if (convolves) return;
  const float4 part = reinterpret_cast<const float4*>(o)[threadIdx.x % kWarpSize];
  const float mean_square = warp_reduce(dot(part, part, 0), Sum{}) / kDeltaHead;
  at(p.out, column) = o[channel] * rsqrtf(mean_square + p.layer.norm_epsilon) * gate;
}

constexpr int kGeneralThreads = kLargestDeltaHead;

/// Convolves one channel of a row, and moves its history on.
__device__ float convolve_channel(const DeltaParams& p, int row, int channel, const Matrix& history,
                                  bool has_state) {
  const int column = input_column(p.layer, blockIdx.x, channel);
  const float* taps = p.layer.convolution + column * p.layer.taps;
  float newer = load(p.in.qkv, row, column);
  float sum = newer * taps[p.layer.taps - 1];
#pragma unroll 1
  for (int tap = p.layer.taps - 2; tap >= 0; --tap) {
    const float older = has_state ? load(history, tap, channel) : 0;
    store(history, tap, channel, newer);
    sum += older * taps[tap];
    newer = older;
  }
  return silu(sum);
}

/// The fallback for other sizes, and for prefill with unaligned rows. The state stays in global
/// memory, where a warp takes a row at a time.
__global__ void __launch_bounds__(kGeneralThreads) general(const DeltaParams p) {
  __shared__ float channels[3 * kLargestDeltaHead];
  __shared__ float o[kLargestDeltaHead];
  const int head = blockIdx.x;
  const int keys = p.layer.key_size;
  const int values = p.layer.value_size;
  const int thread = threadIdx.x;
  const float* q = channels;
  const float* k = channels + keys;
  const float* v = channels + 2 * keys;
  const auto squares = [&](const float* vector, int size) {
    return block_reduce(thread < size ? vector[thread] * vector[thread] : 0.0f, Sum{});
  };

  let_next_start();
  const Sequence sequence(p, p.first_sequence + blockIdx.y);
  float* piece = sequence.piece(p, head);
  const Matrix history{
      .data = piece + keys * values, .dtype = p.out.dtype, .stride = 2 * keys + values};
  const DecayRule rule(p.layer, head);
  wait_for_inputs();
  for (int row = sequence.first_row; row < sequence.first_row + sequence.rows; ++row) {
    const bool has_state = sequence.has_state || row > sequence.first_row;
#pragma unroll 1
    for (int channel = thread; channel < history.stride; channel += kGeneralThreads) {
      channels[channel] = convolve_channel(p, row, channel, history, has_state);
    }
    __syncthreads();
    const float query_scale = inverse_length(squares(q, keys)) * rsqrtf(keys);
    const float key_scale = inverse_length(squares(k, keys));
    const float decay = expf(rule.logarithm(load(p.in.a, row, head)));
    const float beta = logistic(load(p.in.b, row, head));
    for (int j = thread / kWarpSize; j < values; j += kGeneralThreads / kWarpSize) {
      float* entries = piece + j * keys;
      const auto decayed = [&](int i) { return has_state ? decay * entries[i] : 0; };
      float sum = 0;
      for (int i = thread % kWarpSize; i < keys; i += kWarpSize) sum += decayed(i) * k[i];
      const float change = key_scale * beta * (v[j] - key_scale * warp_reduce(sum, Sum{}));
      sum = 0;
      for (int i = thread % kWarpSize; i < keys; i += kWarpSize) {
        const float updated = decayed(i) + change * k[i];
        entries[i] = updated;
        sum += updated * q[i];
      }
      sum = warp_reduce(sum, Sum{});
      if (thread % kWarpSize == 0) o[j] = query_scale * sum;
    }
    __syncthreads();
    const float scale = rsqrtf(squares(o, values) / values + p.layer.norm_epsilon);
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

DeltaKernel delta_step_kernel(DType dtype) {
  return {dtype == DType::kFloat16 ? delta::step<half> : delta::step<nv_bfloat16>,
          delta::kStepThreads};
}

DeltaKernel delta_general_kernel() { return {delta::general, delta::kGeneralThreads}; }

}  // namespace foveal::cuda
