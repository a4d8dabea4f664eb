// The whole delta rule op for decoding sequences with heads of kDeltaHead: convolution, state
// update, norm and gate. A block takes one value head of one sequence, whose state is a piece
// (kernels.h).
//
// A row of Sᵀ is one value channel, and needs no other row: with r = decay × row, the row becomes r
// + change × k, where change = beta × (v - r·k). Sᵀ is held in registers, 8 lanes to a row. A block
// replays the piece's log on it, stores it if the log has grown long, and logs the new tokens.
//
// The piece is read before the wait for inputs. It was last written before the batch's arrays were,
// which are read early too (attention.cc).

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

// A thread has a channel of q, k, v or z; a warp finishes a token.
static_assert(kStepThreads == kHeadChannels + kDeltaHead);
static_assert(kStepThreads >= kMaxDeltaDecodeTokens * kWarpSize);

/// A new token in shared memory.
struct NewToken {
  enum Part { kQuery, kKey, kValue, kGate };

  /// Each thread's result. q and k are not normalized.
  alignas(16) float parts[4][kDeltaHead];
  float squares[4][kDeltaHead / kWarpSize];  // Of each warp's results.
  float change[kDeltaHead];
  float o[kDeltaHead];
  float decay;
  float beta;

  __device__ float& own() { return parts[threadIdx.x / kDeltaHead][threadIdx.x % kDeltaHead]; }

  __device__ float inverse_length_of(Part part) const {
    const float4 sums = reinterpret_cast<const float4&>(squares[part]);
    return inverse_length(sums.x + sums.y + sums.z + sums.w);
  }
};

__device__ float dot(float4 a, float4 b, float sum) {
  return fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, sum))));
}

__device__ float4 quad_of(const float* values, int index) {
  return reinterpret_cast<const float4*>(values)[index];
}

/// A thread's share of Sᵀ.
class HeldRows {
 public:
  __device__ HeldRows(const float* state, bool has_state) {
#pragma unroll
    for (int i = 0; i < kLaneRows * kLaneQuads; ++i) {
      const int r = i / kLaneQuads;
      const int c = i % kLaneQuads;
      quads_[r][c] =
          has_state ? __ldcg(reinterpret_cast<const float4*>(state) + place(r, c)) : float4{};
    }
  }

  __device__ void store(float* state) const {
#pragma unroll
    for (int i = 0; i < kLaneRows * kLaneQuads; ++i) {
      const int r = i / kLaneQuads;
      const int c = i % kLaneQuads;
      reinterpret_cast<float4*>(state)[place(r, c)] = quads_[r][c];
    }
  }

  __device__ void replay(const LogEntry& entry) {
    float changes[kLaneRows];
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) changes[r] = entry.change[row(r)];
    update(entry.key, changes, entry.decay);
  }

  /// Takes in a token, and sets its `change` and `o`.
  __device__ void advance(NewToken& token) {
    const float key_scale = token.inverse_length_of(NewToken::kKey);
    float changes[kLaneRows];
    multiply(token.parts[NewToken::kKey], changes);
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      const float v = token.parts[NewToken::kValue][row(r)];
      changes[r] = key_scale * token.beta * (v - token.decay * key_scale * changes[r]);
    }
    update(token.parts[NewToken::kKey], changes, token.decay);
    float outputs[kLaneRows];
    multiply(token.parts[NewToken::kQuery], outputs);
    if (threadIdx.x % kRowLanes != 0) return;
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      token.change[row(r)] = changes[r];
      token.o[row(r)] = outputs[r];
    }
  }

 private:
  __device__ static int row(int r) { return r * kRowsAtOnce + threadIdx.x / kRowLanes; }
  __device__ static int quad(int c) { return c * kRowLanes + threadIdx.x % kRowLanes; }
  __device__ static int place(int r, int c) { return row(r) * kRowQuads + quad(c); }

  __device__ void multiply(const float* vector, float (&sums)[kLaneRows]) const {
#pragma unroll
    for (int c = 0; c < kLaneQuads; ++c) {
      const float4 part = quad_of(vector, quad(c));
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) sums[r] = dot(quads_[r][c], part, c > 0 ? sums[r] : 0);
    }
#pragma unroll
    for (float& sum : sums) sum = lanes_sum<kRowLanes>(sum);
  }

  __device__ void update(const float* key, const float (&changes)[kLaneRows], float decay) {
#pragma unroll
    for (int c = 0; c < kLaneQuads; ++c) {
      const float4 k = quad_of(key, quad(c));
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) {
        float4& s = quads_[r][c];
        s = {fmaf(changes[r], k.x, decay * s.x), fmaf(changes[r], k.y, decay * s.y),
             fmaf(changes[r], k.z, decay * s.z), fmaf(changes[r], k.w, decay * s.w)};
      }
    }
  }

  float4 quads_[kLaneRows][kLaneQuads];
};

/// A thread's channel of q, k or v, which it convolves, or of z, which it turns into a gate.
template <class T>
class Channel {
 public:
  __device__ Channel(const DeltaParams& p, const Sequence& sequence, const Piece& piece) {
    const int head = blockIdx.x;
    const int index = threadIdx.x % kDeltaHead;
    if (!convolves()) {
      column_ = head * kDeltaHead + index;
      taps_ = {0, 0, 0, 1};
      return;
    }
    column_ = input_column(p.layer, head, threadIdx.x);
    taps_ = quad_of(p.layer.convolution, column_);
#pragma unroll
    for (int i = 0; i < kDeltaTaps - 1; ++i) {
      const int token = sequence.first_index - (kDeltaTaps - 1) + i;
      if (token >= 0) past_[i] = __ldcg(piece.inputs_of<T>(token) + threadIdx.x);
    }
  }

  __device__ T input(const DeltaParams& p, int row) const {
    const T* qkv = static_cast<const T*>(p.in.qkv.data) + row * p.in.qkv.stride;
    const T* z = static_cast<const T*>(p.in.z.data) + row * p.in.z.stride;
    return (convolves() ? qkv : z)[column_];
  }

  /// Takes the input of the sequence's token at `index`, and leaves its result in `token`.
  __device__ void advance(const Piece& piece, int index, T input, NewToken& token) {
    const float result = silu(dot(taps_, {past_[0], past_[1], past_[2], input}, 0));
    token.own() = result;
    if (!convolves()) return;
    past_[0] = past_[1];
    past_[1] = past_[2];
    past_[2] = input;
    piece.inputs_of<T>(index)[threadIdx.x] = input;
    if (threadIdx.x >= 2 * kDeltaHead) return;
    token.squares[threadIdx.x / kDeltaHead][threadIdx.x % kDeltaHead / kWarpSize] =
        warp_reduce(result * result, Sum{});
  }

 private:
  __device__ static bool convolves() { return threadIdx.x < kHeadChannels; }

  int column_;
  float4 taps_;
  T past_[kDeltaTaps - 1] = {};
};

/// Starts copying the entries from `first` to `end` to shared memory.
__device__ void copy_log(const Piece& piece, int first, int end, LogEntry* log) {
  constexpr int kEntryQuads = sizeof(LogEntry) / 16;
#pragma unroll 1
  for (int i = first * kEntryQuads + threadIdx.x; i < end * kEntryQuads; i += kStepThreads) {
    copy_16_bytes(shared_address(log) + 16 * i, piece.entry(0) + 4 * i);
  }
}

/// Keeps DRAM busy while the blocks on an SM compute.
__device__ void prefetch_later_piece(const DeltaParams& p) {
  const unsigned block = blockIdx.y * gridDim.x + blockIdx.x + p.prefetch_blocks;
  if (block >= gridDim.x * gridDim.y) return;
  const Sequence sequence(p, block / gridDim.x);
  const Piece piece = sequence.piece(p, block % gridDim.x);
  if (!sequence.has_state()) return;
  prefetch_bulk(piece.bytes, p.layer.log_offset() + p.layer.settle_tokens * sizeof(LogEntry),
                CachePolicy::normal());
#pragma unroll 1
  for (int back = 1; back < kDeltaTaps; ++back) {
    prefetch_bulk(piece.inputs_of<uint16_t>(sequence.first_index - back), 2 * kHeadChannels,
                  CachePolicy::normal());
  }
}

/// One warp logs a token, and writes its output.
template <class T>
__device__ void finish_token(const DeltaParams& p, const NewToken& token, int row,
                             LogEntry& entry) {
  const int lane = threadIdx.x % kWarpSize;
  const float4 weights = quad_of(p.layer.norm_weight, lane);
  reinterpret_cast<float4*>(entry.key)[lane] = quad_of(token.parts[NewToken::kKey], lane);
  reinterpret_cast<float4*>(entry.change)[lane] = quad_of(token.change, lane);
  if (lane == 0) entry.decay = token.decay;

  const float4 o = quad_of(token.o, lane);
  const float4 gates = quad_of(token.parts[NewToken::kGate], lane);
  const float query_scale = token.inverse_length_of(NewToken::kQuery) * rsqrtf(kDeltaHead);
  const float mean_square =
      warp_reduce(dot(o, o, 0), Sum{}) * query_scale * query_scale / kDeltaHead;
  const float scale = query_scale * rsqrtf(mean_square + p.layer.norm_epsilon);
  T* out = static_cast<T*>(p.out.data) + row * p.out.stride + blockIdx.x * kDeltaHead + 4 * lane;
  out[0] = o.x * scale * weights.x * gates.x;
  out[1] = o.y * scale * weights.y * gates.y;
  out[2] = o.z * scale * weights.z * gates.z;
  out[3] = o.w * scale * weights.w * gates.w;
}

template <class T>
__global__ void __launch_bounds__(kStepThreads, 2) step(const __grid_constant__ DeltaParams p) {
  extern __shared__ uint4 step_memory[];
  auto* log = reinterpret_cast<LogEntry*>(step_memory);
  auto* tokens = reinterpret_cast<NewToken*>(log + p.layer.log_tokens);
  const int head = blockIdx.x;

  let_next_start();
  const Sequence sequence(p, blockIdx.y);
  if (sequence.rows == 0) return wait_for_inputs();
  const Piece piece = sequence.piece(p, head);
  HeldRows rows(piece.state(), sequence.has_state());
  // The log is longer only after drafts, so this much need not wait for the header.
  copy_log(piece, 0, p.layer.settle_tokens, log);
  const int logged = sequence.logged(piece);
  Channel<T> channel(p, sequence, piece);
  if (threadIdx.x == kStepThreads - 1) prefetch_later_piece(p);
  copy_log(piece, p.layer.settle_tokens, logged, log);
  finish_copies();
  __syncthreads();
#pragma unroll 1
  for (int i = 0; i < logged; ++i) rows.replay(log[i]);

  wait_for_inputs();
  T next = channel.input(p, sequence.first_row);
  // The last warp has no convolution to do, so its lanes take a token's rates each.
  const int rated = kStepThreads - 1 - threadIdx.x;
  if (rated < sequence.rows) {
    const float a = packs_of<T, 1>(p.in.a, sequence.first_row + rated)[head][0];
    const float b = packs_of<T, 1>(p.in.b, sequence.first_row + rated)[head][0];
    tokens[rated].decay = expf(DecayRule(p.layer, head).logarithm(a));
    tokens[rated].beta = logistic(b);
  }
  const bool settles = !sequence.has_state() || logged >= p.layer.settle_tokens ||
                       logged + sequence.rows > p.layer.log_tokens;
  if (settles) {
    rows.store(piece.state());
    if (threadIdx.x == 0) piece.header().settled = sequence.first_index;
  }
#pragma unroll 1
  for (int t = 0; t < sequence.rows; ++t) {
    const T input = next;
    if (t + 1 < sequence.rows) next = channel.input(p, sequence.first_row + t + 1);
    channel.advance(piece, sequence.first_index + t, input, tokens[t]);
  }
  __syncthreads();
#pragma unroll 1
  for (int t = 0; t < sequence.rows; ++t) rows.advance(tokens[t]);
  __syncthreads();
  const int t = threadIdx.x / kWarpSize;
  if (t >= sequence.rows) return;
  finish_token<T>(p, tokens[t], sequence.first_row + t,
                  *reinterpret_cast<LogEntry*>(piece.entry((settles ? 0 : logged) + t)));
}

}  // namespace
}  // namespace foveal::cuda::delta

namespace foveal::cuda {

DeltaKernel delta_step_kernel(DType dtype, int log_tokens, int decode_tokens) {
  return {dtype == DType::kFloat16 ? delta::step<half> : delta::step<nv_bfloat16>,
          delta::kStepThreads,
          log_tokens * sizeof(delta::LogEntry) + decode_tokens * sizeof(delta::NewToken)};
}

}  // namespace foveal::cuda
