// The first kernel of the chunked delta rule (kernels.h), which serves prefill: it computes all
// that needs no state. It leaves v in `out`, and ChunkKeys and ChunkMixing in scratch memory.
//
// A block takes one chunk of one head. For a value head it only convolves v. For a key head it
// convolves and normalizes q and k; then each warp takes kTile tokens, multiplies them with the
// keys so far, and makes their rows of ChunkMixing for each value head of the group.
//
// Only a sequence's first chunk reads the convolution's history, so its threads also replace it.
// It moves the piece's header on too, which the two blocks of `scan` could not do without a race.

#include "backends/cuda/delta/tiles.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda::delta {
namespace {

constexpr int kPrepareThreads = kTokenTiles * kWarpSize;
constexpr int kPast = kDeltaTaps - 1;
constexpr int kRunTokens = kDeltaChunk * kRowPacks / kPrepareThreads;

/// The floor of a log decay. Nothing of the state survives it, and running sums of lower values
/// would lose the small terms that follow.
constexpr float kLeastLogDecay = -30;

struct Chunk {
  Sequence sequence;
  int first_token;  // Among the sequence's new ones.
  int tokens;

  __device__ int row(int token) const { return sequence.first_row + first_token + token; }
};

enum Part { kQueries, kKeys, kValues };

/// Reads the history of a pack of channels into `past`, and adds the sequence's last inputs to it
/// for `heads` value heads from `head` on.
template <class T>
__device__ void swap_history(const DeltaParams& p, const Sequence& sequence, int head, int heads,
                             int channel, Pack<T, kPackWidth>* past) {
  using Values = Pack<T, kPackWidth>;
  const auto history = [&](const Piece& piece, int token) -> Values& {
    return *reinterpret_cast<Values*>(piece.inputs_of<T>(sequence.first_index + token) + channel);
  };
  const Piece own = sequence.piece(p, head);
  const int pack = input_column(p.layer, head, channel) / kPackWidth;
  Values last[kPast];
#pragma unroll
  for (int i = 0; i < kPast; ++i) {
    if (sequence.first_index >= kPast - i) past[i] = history(own, i - kPast);
    const int token = max(sequence.rows - kPast + i, 0);
    last[i] = packs_of<T, kPackWidth>(p.in.qkv, sequence.first_row + token)[pack];
  }
#pragma unroll 1
  for (int owner = head; owner < head + heads; ++owner) {
    const Piece piece = sequence.piece(p, owner);
#pragma unroll
    for (int i = 0; i < kPast; ++i) history(piece, max(sequence.rows - kPast + i, 0)) = last[i];
  }
}

/// Convolves q, k or v of a chunk for `heads` value heads from `head` on, which share it. A thread
/// takes one pack of kRunTokens tokens, and calls `emit(token, pack, values)` for each.
template <class T, class Emit>
__device__ void convolve(const DeltaParams& p, const Chunk& chunk, int part, int head, int heads,
                         const Emit& emit) {
  using Values = Pack<T, kPackWidth>;
  const int pack = threadIdx.x % kRowPacks;
  const int run = threadIdx.x / kRowPacks;
  const int channel = part * kDeltaHead + pack * kPackWidth;
  const int column = input_column(p.layer, head, channel);
  const int stride = p.in.qkv.stride / kPackWidth;
  const int first = chunk.first_token + run * kRunTokens - kPast;
  const Values* rows =
      packs_of<T, kPackWidth>(p.in.qkv, chunk.sequence.first_row + first) + column / kPackWidth;
  Values inputs[kPast + kRunTokens];
#pragma unroll
  for (int i = 0; i < kPast + kRunTokens; ++i) {
    inputs[i] = first + i >= 0 && first + i < chunk.sequence.rows ? rows[i * stride] : Values{};
  }
  if (chunk.first_token == 0 && run == 0) {
    swap_history<T>(p, chunk.sequence, head, heads, channel, inputs);
  }
  float4 taps[kPackWidth];
#pragma unroll
  for (int c = 0; c < kPackWidth; ++c) {
    taps[c] = reinterpret_cast<const float4*>(p.layer.convolution)[column + c];
  }
#pragma unroll
  for (int i = 0; i < kRunTokens; ++i) {
    float values[kPackWidth];
#pragma unroll
    for (int c = 0; c < kPackWidth; ++c) {
      const auto input = [&](int tap) { return element(inputs[i + tap], c); };
      values[c] = silu(taps[c].x * input(0) + taps[c].y * input(1) + taps[c].z * input(2) +
                       taps[c].w * input(3));
    }
    emit(run * kRunTokens + i, pack, values);
  }
}

/// A warp's shared memory.
struct MixingSpace {
  alignas(16) float log_decay[kDeltaChunk];  // From the start of the chunk, to base 2.
  float beta[kDeltaChunk];
  float diagonal[kTile][kTile + 4];
};

/// Tokens past the last neither decay the state nor add to it.
template <class T>
__device__ void read_gates(const DeltaParams& p, const Chunk& chunk, int head, MixingSpace& space) {
  const DecayRule rule(p.layer, head);
  float before = 0;
#pragma unroll
  for (int first = 0; first < kDeltaChunk; first += kWarpSize) {
    const int token = first + lane_index();
    const bool present = token < chunk.tokens;
    const int row = chunk.row(present ? token : 0);
    const float a = packs_of<T, 1>(p.in.a, row)[head][0];
    const float b = packs_of<T, 1>(p.in.b, row)[head][0];
    const float logarithm = present ? fmaxf(rule.logarithm(a), kLeastLogDecay) : 0;
    const float total = before + running_sum(logarithm * kLog2E);
    space.log_decay[token] = total;
    space.beta[token] = present ? logistic(b) : 0;
    before = __shfl_sync(kAllLanes, total, kWarpSize - 1);
  }
  __syncwarp();
}

/// (I + beta A)⁻¹ beta for a block on the diagonal, given -A. Substitution in float32, a column to
/// a lane, stays accurate where keys repeat; a Neumann series would not.
__device__ Sums invert(const Sums& negated, const float* beta, MixingSpace& space) {
  const auto entries = [&](int i) -> float2& {
    return reinterpret_cast<float2&>(space.diagonal[pair_row(i)][pair_column(i)]);
  };
#pragma unroll
  for (int i = 0; i < 4; ++i) entries(i) = negated.pair(i);
  __syncwarp();
  float column[kTile];
#pragma unroll
  for (int t = 0; t < kTile; ++t) {
    float sum = t == lane_index() ? 1 : 0;
#pragma unroll
    for (int j = 0; j < t; ++j) sum += space.diagonal[t][j] * column[j];
    column[t] = beta[t] * sum;
  }
  __syncwarp();
  if (lane_index() < kTile) {
#pragma unroll
    for (int t = 0; t < kTile; ++t) space.diagonal[t][lane_index()] = column[t];
  }
  __syncwarp();
  Sums inverse;
#pragma unroll
  for (int i = 0; i < 4; ++i) inverse.set_pair(i, entries(i));
  return inverse;
}

/// The dot products of one warp's tokens with the keys up to theirs.
template <class T>
class KeyDots {
 public:
  __device__ KeyDots(const ChunkKeys& chunk, int tile) : tile_(tile) {
#pragma unroll 2
    for (int d = 0; d < kKeyTiles; ++d) {
      const Operand queries = load_left(chunk.queries, tile, d);
      const Operand keys = load_left(chunk.keys, tile, d);
#pragma unroll
      for (int j = 0; j < kTokenTiles; ++j) {
        if (j > tile) continue;
        const RightOperand earlier = load_right(chunk.keys, j, d);
        of_queries_[j].add_mma<T>(queries, earlier);
        of_keys_[j].add_mma<T>(keys, earlier);
      }
    }
  }

  __device__ void write(MixingSpace& space, ChunkMixing& mixing) const {
    Sums diagonal;
#pragma unroll
    for (int j = 0; j < kTokenTiles; ++j) {
      if (j > tile_) continue;
      Sums scores;
      Sums negated;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int token = tile_ * kTile + pair_row(i / 2);
        const int earlier = j * kTile + pair_column(i / 2) + i % 2;
        const float decay = power_of_two(space.log_decay[token] - space.log_decay[earlier]);
        scores.values[i] = earlier <= token ? decay * of_queries_[j].values[i] : 0;
        negated.values[i] = earlier < token ? -decay * of_keys_[j].values[i] : 0;
      }
      block_of(mixing.scores, tile_, j) = RightOperand::of(scores.rounded<T>());
      if (j < tile_) block_of(mixing.solver, tile_, j) = RightOperand::of(negated.rounded<T>());
      diagonal = negated;
    }
    block_of(mixing.solver, tile_, tile_) =
        RightOperand::of(invert(diagonal, space.beta + tile_ * kTile, space).rounded<T>());
    if (lane_index() < kTile) {
      const int token = tile_ * kTile + lane_index();
      mixing.from_start[token] = power_of_two(space.log_decay[token]);
      mixing.to_end[token] =
          power_of_two(space.log_decay[kDeltaChunk - 1] - space.log_decay[token]);
    }
    __syncwarp();
  }

 private:
  int tile_;
  Sums of_queries_[kTokenTiles];
  Sums of_keys_[kTokenTiles];
};

template <class T>
__device__ void prepare_key_head(const DeltaParams& p, const Chunk& chunk, int key_head) {
  using Values = Pack<T, kPackWidth>;
  __shared__ ChunkKeys shared;
  __shared__ MixingSpace spaces[kTokenTiles];
  const int first_head = key_head * p.layer.group;
#pragma unroll 1
  for (int part = kQueries; part <= kKeys; ++part) {
    const auto normalize = [&](int token, int pack, const float (&values)[kPackWidth]) {
      float squares = 0;
#pragma unroll
      for (const float value : values) squares += value * value;
      const float scale = inverse_length(lanes_sum<kRowPacks>(squares));
      const float factor = token < chunk.tokens ? scale : 0;
      ChunkRows& rows = part == kKeys ? shared.keys : shared.queries;
      reinterpret_cast<Values*>(rows.values[token])[pack] =
          Values::of([&](int c) { return values[c] * factor; });
    };
    convolve<T>(p, chunk, part, first_head, p.layer.group, normalize);
  }
  __syncthreads();
  auto* kept = reinterpret_cast<uint4*>(&p.keys[blockIdx.x * p.layer.key_heads + key_head]);
  static_assert(sizeof(ChunkKeys) % (kPrepareThreads * sizeof(uint4)) == 0);
#pragma unroll
  for (int first = 0; first < sizeof(ChunkKeys) / sizeof(uint4); first += kPrepareThreads) {
    kept[first + threadIdx.x] = reinterpret_cast<const uint4*>(&shared)[first + threadIdx.x];
  }

  const int warp = threadIdx.x / kWarpSize;
  const KeyDots<T> dots(shared, warp);
#pragma unroll 1
  for (int head = first_head; head < first_head + p.layer.group; ++head) {
    read_gates<T>(p, chunk, head, spaces[warp]);
    dots.write(spaces[warp], p.mixing[blockIdx.x * p.layer.value_heads + head]);
  }
}

template <class T>
__device__ void prepare_value_head(const DeltaParams& p, const Chunk& chunk, int head) {
  const auto write = [&](int token, int pack, const float (&values)[kPackWidth]) {
    if (token >= chunk.tokens) return;
    packs_of<T, kPackWidth>(p.out, chunk.row(token))[head * kRowPacks + pack] =
        Pack<T, kPackWidth>::of([&](int c) { return values[c]; });
  };
  convolve<T>(p, chunk, kValues, head, 1, write);
  if (chunk.first_token == 0 && threadIdx.x == 0) {
    const Sequence& sequence = chunk.sequence;
    const Piece piece = sequence.piece(p, head);
    piece.header() = {sequence.first_index + sequence.rows, sequence.logged(piece)};
  }
}

template <class T>
__global__ void __launch_bounds__(kPrepareThreads, 4)
    prepare(const __grid_constant__ DeltaParams p) {
  let_next_start();
  const ChunkNumbers numbers(p);
  const int index = numbers.sequence_of(blockIdx.x);
  if (index >= p.sequences) {
    wait_for_inputs();
    return;
  }
  const Sequence sequence(p, p.first_sequence + index);
  const int first_token = (blockIdx.x - numbers.first_of(index)) * kDeltaChunk;
  const Chunk chunk{sequence, first_token, min(kDeltaChunk, sequence.rows - first_token)};
  wait_for_inputs();
  if (blockIdx.y < p.layer.key_heads) {
    prepare_key_head<T>(p, chunk, blockIdx.y);
  } else {
    prepare_value_head<T>(p, chunk, blockIdx.y - p.layer.key_heads);
  }
}

}  // namespace
}  // namespace foveal::cuda::delta

namespace foveal::cuda {

DeltaKernel delta_prepare_kernel(DType dtype) {
  return {dtype == DType::kFloat16 ? delta::prepare<half> : delta::prepare<nv_bfloat16>,
          delta::kPrepareThreads};
}

}  // namespace foveal::cuda
