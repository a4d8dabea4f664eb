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

#include "backends/cuda/delta/tiles.cuh"
#include "backends/cuda/gemm/rounded_rows.cuh"
#include "backends/cuda/ptx/async_copy.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda::delta {
namespace {

constexpr int kStepThreads = 256;
constexpr int kStepWarps = kStepThreads / kWarpSize;
constexpr int kRowLanes = 8;  // Lanes that share a row of Sᵀ.
constexpr int kRowQuads = kDeltaHead / 4;
constexpr int kLaneQuads = kRowQuads / kRowLanes;
constexpr int kRowsAtOnce = kStepThreads / kRowLanes;
constexpr int kLaneRows = kDeltaHead / kRowsAtOnce;

/// Beside its rows of Sᵀ each warp has one job. The first four make a part of each new token.
enum Job { kQuery, kKey, kValue, kGate, kRates, kPrefetch, kLog };

/// A new token in shared memory.
struct NewToken {
  alignas(16) float parts[kGate + 1][kDeltaHead];  // q and k have unit length.
  float change[kDeltaHead];
  float o[kDeltaHead];
  float decay;
  float beta;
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
    float changes[kLaneRows];
    multiply(token.parts[kKey], changes);
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      const float v = token.parts[kValue][row(r)];
      changes[r] = token.beta * (v - token.decay * changes[r]);
    }
    update(token.parts[kKey], changes, token.decay);
    float outputs[kLaneRows];
    multiply(token.parts[kQuery], outputs);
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

/// A lane's four channels of q, k or v, which it convolves, or of z, which it turns into gates.
template <class T>
class Part {
 public:
  __device__ void load(const DeltaParams& p, const Sequence& sequence, const Piece& piece,
                       int job) {
    const int first = 4 * lane_index();
    const Matrix& from = job == kGate ? p.in.z : p.in.qkv;
    const int column = job == kGate ? blockIdx.x * kDeltaHead + first
                                    : input_column(p.layer, blockIdx.x, job * kDeltaHead) + first;
    stride_ = from.stride;
    inputs_ = static_cast<const uint16_t*>(from.data) + sequence.first_row * from.stride + column;
    if (job == kGate) {
      taps_[0] = quad_of(p.layer.norm_weight, lane_index());
      return;
    }
#pragma unroll
    for (int c = 0; c < 4; ++c) taps_[c] = quad_of(p.layer.convolution, column + c);
    slot_ = static_cast<unsigned>(sequence.first_index) % p.layer.ring_tokens;
#pragma unroll
    for (int back = 1; back < kDeltaTaps; ++back) {
      const int slot = slot_ - back + (slot_ < back ? p.layer.ring_tokens : 0);
      past_[back - 1] = sequence.first_index >= back ? __ldcg(history(piece, slot)) : uint2{};
    }
  }

  __device__ void run(const Sequence& sequence, const Piece& piece, int job, NewToken* tokens) {
    uint2 next = read_input();
#pragma unroll 1
    for (int t = 0; t < sequence.rows; ++t) {
      const uint2 input = next;
      if (t + 1 < sequence.rows) next = read_input();
      float4 x = job == kGate ? floats_of(input) : convolve(piece, input);
      x = {silu(x.x), silu(x.y), silu(x.z), silu(x.w)};
      const float scale = job <= kKey ? inverse_length(warp_reduce(dot(x, x, 0), Sum{})) : 1;
      const float4 factors = job == kGate ? taps_[0] : float4{scale, scale, scale, scale};
      reinterpret_cast<float4*>(tokens[t].parts[job])[lane_index()] = {
          x.x * factors.x, x.y * factors.y, x.z * factors.z, x.w * factors.w};
    }
  }

 private:
  __device__ static float4 floats_of(uint2 quad) {
    return {unpack<T>(quad.x).x, unpack<T>(quad.x).y, unpack<T>(quad.y).x, unpack<T>(quad.y).y};
  }

  __device__ static uint2* history(const Piece& piece, int slot) {
    return reinterpret_cast<uint2*>(piece.bytes + piece.layer.ring_offset()) +
           slot * (kHeadChannels / 4) + threadIdx.x;
  }

  /// Rows may have any alignment.
  __device__ uint2 read_input() {
    const uint16_t* from = inputs_;
    inputs_ += stride_;
    return {from[0] | uint32_t{from[1]} << 16, from[2] | uint32_t{from[3]} << 16};
  }

  __device__ float4 convolve(const Piece& piece, uint2 input) {
    const float4 a = floats_of(past_[2]);
    const float4 b = floats_of(past_[1]);
    const float4 c = floats_of(past_[0]);
    const float4 d = floats_of(input);
    past_[2] = past_[1];
    past_[1] = past_[0];
    past_[0] = *history(piece, slot_) = input;
    slot_ = slot_ + 1 < piece.layer.ring_tokens ? slot_ + 1 : 0;
    return {dot(taps_[0], {a.x, b.x, c.x, d.x}, 0), dot(taps_[1], {a.y, b.y, c.y, d.y}, 0),
            dot(taps_[2], {a.z, b.z, c.z, d.z}, 0), dot(taps_[3], {a.w, b.w, c.w, d.w}, 0)};
  }

  const uint16_t* inputs_;
  int stride_;
  int slot_;                    // In the ring, of the next token.
  float4 taps_[4];              // For z, the first holds the norm's weights.
  uint2 past_[kDeltaTaps - 1];  // The latest first.
};

/// The warps from kLog on copy the log to shared memory. It is longer than `settle_tokens` only
/// after drafts, so that much need not wait for the header.
__device__ void copy_log(const Piece& piece, int logged, LogEntry* log) {
  constexpr int kEntryQuads = sizeof(LogEntry) / 16;
  int quad = threadIdx.x - kLog * kWarpSize;
  const auto copy_up_to = [&](int end) {
#pragma unroll 1
    for (; quad < end * kEntryQuads; quad += (kStepWarps - kLog) * kWarpSize) {
      copy_16_bytes(shared_address(log) + 16 * quad, piece.entry(0) + 4 * quad);
    }
  };
  copy_up_to(piece.layer.settle_tokens);
  copy_up_to(logged);
  finish_copies();
}

/// Keeps DRAM busy while this block computes. The first lane fetches a later block's Sᵀ and log,
/// and the next ones the inputs of one earlier token each.
__device__ void prefetch_later_piece(const DeltaParams& p) {
  const unsigned block = blockIdx.y * gridDim.x + blockIdx.x + p.sms;
  const int back = lane_index();
  if (back >= kDeltaTaps || block >= gridDim.x * gridDim.y) return;
  const Sequence sequence(p, block / gridDim.x);
  const Piece piece = sequence.piece(p, block % gridDim.x);
  const int state_bytes = p.layer.log_offset() + p.layer.settle_tokens * sizeof(LogEntry);
  const void* inputs = piece.inputs_of<uint16_t>(sequence.first_index - back);
  prefetch_bulk(back == 0 ? piece.bytes : inputs, back == 0 ? state_bytes : 2 * kHeadChannels,
                CachePolicy::normal());
}

/// One warp logs a token, and writes its output.
template <class T>
__device__ void finish_token(const DeltaParams& p, const NewToken& token, int row,
                             LogEntry& entry) {
  const int lane = lane_index();
  const float4 o = quad_of(token.o, lane);
  const float4 gates = quad_of(token.parts[kGate], lane);
  const float scale = output_scale(p.layer, warp_reduce(dot(o, o, 0), Sum{}));
  const T results[4] = {o.x * scale * gates.x, o.y * scale * gates.y, o.z * scale * gates.z,
                        o.w * scale * gates.w};
  const int column = blockIdx.x * kDeltaHead + 4 * lane;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    static_cast<T*>(p.out.data)[row * p.out.stride + column + i] = results[i];
  if (p.rounded.values != nullptr) {
    const float values[4] = {results[0], results[1], results[2], results[3]};
    write_rounded<4>(p.rounded, row, column, values);
  }
  reinterpret_cast<float4*>(entry.key)[lane] = quad_of(token.parts[kKey], lane);
  reinterpret_cast<float4*>(entry.change)[lane] = quad_of(token.change, lane);
  if (lane == 0) entry.decay = token.decay;
}

template <class T>
__global__ void __launch_bounds__(kStepThreads, 2) step(const __grid_constant__ DeltaParams p) {
  extern __shared__ uint4 step_memory[];
  auto* log = reinterpret_cast<LogEntry*>(step_memory);
  auto* tokens = reinterpret_cast<NewToken*>(log + p.layer.log_tokens);
  const int head = blockIdx.x;
  const int job = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);

  let_next_start();
  const Sequence sequence(p, blockIdx.y);
  const Piece piece = sequence.piece(p, head);
  const int logged = sequence.logged(piece);
  HeldRows rows(piece.state(), sequence.has_state());
  const DecayRule rule(p.layer, head);
  if (sequence.rows == 0) return wait_for_inputs();
  Part<T> part;
  if (job <= kGate) part.load(p, sequence, piece, job);
  if (job == kPrefetch) prefetch_later_piece(p);
  if (job >= kLog) copy_log(piece, logged, log);

  // The first blocks have time to replay before their inputs come. The others overlap all their
  // loads.
  const bool early = blockIdx.y * gridDim.x < p.sms;
  const auto replay = [&] {
#pragma unroll 1
    for (int i = 0; i < logged; ++i) rows.replay(log[i]);
  };
  if (early) {
    __syncthreads();
    replay();
  }
  wait_for_inputs();
  if (job <= kGate) part.run(sequence, piece, job, tokens);
  if (job == kRates && lane_index() < sequence.rows) {
    const int64_t row = sequence.first_row + lane_index();
    const T a = static_cast<const T*>(p.in.a.data)[row * p.in.a.stride + head];
    const T b = static_cast<const T*>(p.in.b.data)[row * p.in.b.stride + head];
    tokens[lane_index()].decay = expf(rule.logarithm(a));
    tokens[lane_index()].beta = logistic(b);
  }
  __syncthreads();
  if (!early) replay();

  const bool settles = !sequence.has_state() || logged >= p.layer.settle_tokens ||
                       logged + sequence.rows > p.layer.log_tokens;
  if (settles) {
    rows.store(piece.state());
    if (threadIdx.x == 0) piece.header().settled = sequence.first_index;
  }
#pragma unroll 1
  for (int t = 0; t < sequence.rows; ++t) rows.advance(tokens[t]);
  __syncthreads();
#pragma unroll 1
  for (int t = job; t < sequence.rows; t += kStepWarps) {
    finish_token<T>(p, tokens[t], sequence.first_row + t,
                    *reinterpret_cast<LogEntry*>(piece.entry((settles ? 0 : logged) + t)));
  }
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
