// The first kernel of the chunked delta rule (kernels.h), which serves prefill. It leaves ChunkKeys
// and ChunkMixing in scratch memory.
//
// A block takes one chunk of one key head. One warpgroup convolves and normalizes q, and the other
// k. Then each warpgroup takes a value head, and each of its warps makes kTile rows of ChunkMixing.
// Both matrices there are some B times (I + beta A)⁻¹, and a row of that needs no other row of B.
//
// Blocks past the key heads only convolve a value head's v.

#include "backends/cuda/delta/convolution.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda::delta {
namespace {

constexpr int kGroups = 2;
constexpr int kGroupThreads = kTokenTiles * kWarpSize;
constexpr int kBlocksPerSm = 2;
constexpr int kPrepareThreads = kGroups * kGroupThreads;

/// The floor of a log decay. Nothing of the state survives it, and running sums of lower values
/// would lose the small terms that follow.
constexpr float kLeastLogDecay = -30;

struct Chunk {
  Sequence sequence;
  int first_token;  // Among the sequence's new ones.
  int tokens;

  __device__ int row(int token) const { return sequence.first_row + first_token + token; }
};

/// A warpgroup's shared memory.
struct MixingSpace {
  alignas(16) float log_decay[kDeltaChunk];  // From the start of the chunk, to base 2.
  float beta[kDeltaChunk];
  float diagonals[kTokenTiles][kTile][kTile + 4];
  /// Blocks below the diagonal hold -beta A, and those on it the inverse of that block of I + beta
  /// A. No entry exceeds 1, so float16 serves any model, and is finer than bfloat16.
  half solver[kDeltaChunk][kDeltaChunk + 8];
};

struct PrepareSpace {
  ChunkKeys keys;
  MixingSpace groups[kGroups];
};

__device__ void sync_group() {
  threadIdx.x < kGroupThreads ? __barrier_sync_count(1, kGroupThreads)
                              : __barrier_sync_count(2, kGroupThreads);
}

/// What decides the decay and beta of a lane's two tokens. Loading it early hides its latency.
template <class T>
struct Rates {
  T a[2];
  T b[2];

  __device__ void load(const DeltaParams& p, const Chunk& chunk, int head) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int64_t row = chunk.row(min(2 * lane_index() + i, chunk.tokens - 1));
      a[i] = static_cast<const T*>(p.in.a.data)[row * p.in.a.stride + head];
      b[i] = static_cast<const T*>(p.in.b.data)[row * p.in.b.stride + head];
    }
  }
};

/// For one warp. Tokens past the last neither decay the state nor add to it.
template <class T>
__device__ void write_gates(const Rates<T>& rates, const DecayRule& rule, const Chunk& chunk,
                            MixingSpace& space, ChunkMixing& mixing) {
  float steps[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int token = 2 * lane_index() + i;
    const float logarithm = fmaxf(rule.logarithm(rates.a[i]), kLeastLogDecay) * kLog2E;
    steps[i] = token < chunk.tokens ? logarithm : 0;
    space.beta[token] = token < chunk.tokens ? logistic(rates.b[i]) : 0;
  }
  const float total = running_sum(steps[0] + steps[1]);
  const float before = __shfl_up_sync(kAllLanes, total, 1);
  const float2 totals{(lane_index() > 0 ? before : 0) + steps[0], total};
  reinterpret_cast<float2*>(space.log_decay)[lane_index()] = totals;
  reinterpret_cast<float2*>(mixing.from_start)[lane_index()] = {power_of_two(totals.x),
                                                                power_of_two(totals.y)};
}

/// One warp's tile of rows of a value head's ChunkMixing.
template <class T>
class MixingRows {
 public:
  /// Takes the dot products of the tile's queries and keys with the keys up to theirs.
  __device__ MixingRows(const ChunkKeys& chunk, int tile, MixingSpace& space)
      : tile_(tile), space_(space) {
#pragma unroll 1
    for (int d = 0; d < kKeyTiles; ++d) {
      const Operand queries = load_left(chunk.queries, tile, d);
      const Operand keys = load_left(chunk.keys, tile, d);
#pragma unroll
      for (int j = 0; j < kTokenTiles; ++j) {
        if (j > tile) break;
        const RightOperand earlier = load_right(chunk.keys, j, d);
        outputs_[j].add_mma<T>(queries, earlier);
        changes_[j].add_mma<T>(keys, earlier);
      }
    }
  }

  /// Writes the tile's rows of the solver. That leaves the two right-hand sides: rows of I for the
  /// changes, and d(t, j) q_t·k_j for the outputs.
  __device__ void share_solver() {
#pragma unroll
    for (int j = 0; j < kTokenTiles; ++j) {
      if (j > tile_) break;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int token = tile_ * kTile + pair_row(i);
        const int first = j * kTile + pair_column(i);
        float negated[2];
#pragma unroll
        for (int e = 0; e < 2; ++e) {
          const float decay = power_of_two(space_.log_decay[token] - space_.log_decay[first + e]);
          float& change = changes_[j].values[2 * i + e];
          float& output = outputs_[j].values[2 * i + e];
          negated[e] = first + e < token ? -space_.beta[token] * decay * change : 0;
          output = first + e <= token ? decay * output : 0;
          change = first + e == token;
        }
        if (j < tile_) {
          reinterpret_cast<uint32_t&>(space_.solver[token][first]) =
              pack<half>(negated[0], negated[1]);
        } else {
          reinterpret_cast<float2&>(space_.diagonals[j][pair_row(i)][pair_column(i)]) = {
              negated[0], negated[1]};
        }
      }
    }
    __syncwarp();
    invert_diagonal();
  }

  /// Substitutes from the diagonal leftwards, once every warp has shared its rows of the solver.
  __device__ void solve(ChunkMixing& mixing) {
    const auto to_end = [&](int half) {
      return power_of_two(space_.log_decay[kDeltaChunk - 1] -
                          space_.log_decay[tile_ * kTile + pair_row(half)]);
    };
    const float decays[2] = {to_end(0), to_end(1)};
#pragma unroll
    for (int j = kTokenTiles - 1; j >= 0; --j) {
      if (j > tile_) continue;
      const RightOperand inverse = solver_block(j, j);
      Sums changes;
      Sums outputs;
      changes.add_mma<half>(changes_[j].rounded<half>(), inverse);
      outputs.add_mma<half>(outputs_[j].rounded<half>(), inverse);
#pragma unroll
      for (int left = j - 1; left >= 0; --left) {
        const RightOperand block = solver_block(j, left);
        changes_[left].add_mma<half>(changes.rounded<half>(), block);
        outputs_[left].add_mma<half>(outputs.rounded<half>(), block);
      }
      changes = changes.scaled_by(space_.beta + j * kTile);
#pragma unroll
      for (int i = 0; i < 8; ++i) changes.values[i] *= decays[i / 2 % 2];
      ChunkMixing::Block& block = mixing.blocks[ChunkMixing::index(tile_, j)];
      write(block, ChunkMixing::kChanges, changes.rounded<T>());
      write(block, ChunkMixing::kOutputs, outputs.scaled_by(space_.beta + j * kTile).rounded<T>());
    }
  }

 private:
  /// Substitution in float32, a column to a lane, stays accurate where keys repeat; a Neumann
  /// series would not.
  __device__ void invert_diagonal() {
    float column[kTile];
#pragma unroll
    for (int t = 0; t < kTile; ++t) {
      column[t] = t == lane_index() ? 1 : 0;
#pragma unroll
      for (int j = 0; j < t; ++j) column[t] += space_.diagonals[tile_][t][j] * column[j];
    }
    if (lane_index() >= kTile) return;
#pragma unroll
    for (int t = 0; t < kTile; ++t) {
      space_.solver[tile_ * kTile + t][tile_ * kTile + lane_index()] = column[t];
    }
  }

  /// For `add_mma` to multiply by the block itself, rather than by its transpose.
  __device__ RightOperand solver_block(int row, int column) const {
    RightOperand block;
    load_matrices_transposed(
        block.pairs, shared_address(&space_.solver[row * kTile + lane_index() % kTile]
                                                  [column * kTile + lane_index() / kTile * 8]));
    return block;
  }

  __device__ static void write(ChunkMixing::Block& block, ChunkMixing::Kind kind,
                               const Operand& tile) {
#pragma unroll
    for (int i = 0; i < 4; ++i) block.pairs[i % 2][kind][i / 2][lane_index()] = tile.pairs[i];
  }

  int tile_;
  MixingSpace& space_;
  Sums changes_[kTokenTiles];
  Sums outputs_[kTokenTiles];
};

/// Convolves and normalizes q or k, into shared memory and into its place in scratch memory.
template <class T>
__device__ void stage_rows(const Convolution<T, kPackWidth>& convolution, const Chunk& chunk,
                           ChunkRows& shared, ChunkRows& kept) {
  using Values = Pack<T, kPackWidth>;
  const int first = threadIdx.x % kGroupThreads / kRowPacks * kRunTokens;
  const auto run = convolution.load(chunk.first_token + first);
#pragma unroll
  for (int i = 0; i < kRunTokens; ++i) {
    float values[kPackWidth];
    convolution.apply(run, i, values);
    float squares = 0;
#pragma unroll
    for (const float value : values) squares += value * value;
    const float scale = inverse_length(lanes_sum<kRowPacks>(squares));
    const float factor = first + i < chunk.tokens ? scale : 0;
    const Values unit = Values::of([&](int c) { return values[c] * factor; });
    const int offset = ChunkRows::offset(first, 0) + ChunkRows::offset(i, threadIdx.x % kRowPacks);
    reinterpret_cast<Values&>(shared.bytes[offset]) = unit;
    reinterpret_cast<Values&>(kept.bytes[offset]) = unit;
  }
}

/// Fetches into L2 the q and k of about the block that takes this one's place, a line to a thread.
__device__ void prefetch_later_inputs(const DeltaParams& p, const Chunk& chunk, int key_head) {
  constexpr int kLineChannels = kDeltaHead / 2;
  const int chunks = ceil_div<int>(kBlocksPerSm * p.sms, gridDim.x);
  const int64_t row = chunk.row(chunks * kDeltaChunk + threadIdx.x / 4);
  const int column = (threadIdx.x / 2 % 2 * p.layer.key_heads + key_head) * kDeltaHead +
                     threadIdx.x % 2 * kLineChannels;
  if (row >= p.batch.tokens) return;
  prefetch_line(static_cast<const uint16_t*>(p.in.qkv.data) + row * p.in.qkv.stride + column);
}

template <class T>
__device__ void prepare_key_head(const DeltaParams& p, const Chunk& chunk, int key_head) {
  extern __shared__ uint4 prepare_memory[];
  auto& shared = *reinterpret_cast<PrepareSpace*>(prepare_memory);
  const int group = threadIdx.x / kGroupThreads;
  const int first_head = key_head * p.layer.group;
  const int channel = group * kDeltaHead + threadIdx.x % kRowPacks * kPackWidth;
  const Convolution<T, kPackWidth> convolution(p, chunk.sequence, first_head, channel);
  ChunkKeys& kept = p.keys[blockIdx.y * p.layer.key_heads + key_head];
  // Later tiles are more work, so the groups deal them to the SM's schedulers in opposite orders.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  const int tile = warp < kTokenTiles ? warp : 2 * kTokenTiles - 1 - warp;
  const int end_head = first_head + p.layer.group;
  int head = first_head + group;
  Rates<T> rates;
  wait_for_inputs();
  if (tile == 0 && head < end_head) rates.load(p, chunk, head);
  prefetch_later_inputs(p, chunk, key_head);
  stage_rows(convolution, chunk, group == 0 ? shared.keys.queries : shared.keys.keys,
             group == 0 ? kept.queries : kept.keys);
  __syncthreads();

  MixingSpace& space = shared.groups[group];
#pragma unroll 1
  for (; head < end_head; head += kGroups) {
    ChunkMixing& mixing = p.mixing[blockIdx.y * p.layer.value_heads + head];
    if (head >= first_head + kGroups) {
      sync_group();
      if (tile == 0) rates.load(p, chunk, head);
    }
    if (tile == 0) write_gates(rates, DecayRule(p.layer, head), chunk, space, mixing);
    MixingRows<T> rows(shared.keys, tile, space);
    sync_group();
    rows.share_solver();
    sync_group();
    rows.solve(mixing);
  }

  if (chunk.first_token > 0 || tile > 1) return;
  if (tile == 0 && lane_index() < kRowPacks) convolution.keep_history(p.layer.group);
  // The two blocks of a scan could not move a header on without a race.
  if (warp != 1) return;
  for (int head = first_head + lane_index(); head < first_head + p.layer.group; head += kWarpSize) {
    const Piece piece = chunk.sequence.piece(p, head);
    piece.header() = {chunk.sequence.first_index + chunk.sequence.rows,
                      chunk.sequence.logged(piece)};
  }
}

template <class T>
__device__ void prepare_value_head(const DeltaParams& p, const Chunk& chunk, int head) {
  constexpr int kWidth = kDeltaHead / kWarpSize;
  static_assert(kPrepareThreads == kChunkRuns * kWarpSize);
  const Convolution<T, kWidth> convolution(p, chunk.sequence, head,
                                           2 * kDeltaHead + lane_index() * kWidth);
  const int first = threadIdx.x / kWarpSize * kRunTokens;
  wait_for_inputs();
  const auto run = convolution.load(chunk.first_token + first);
#pragma unroll
  for (int i = 0; i < kRunTokens; ++i) {
    float values[kWidth];
    convolution.apply(run, i, values);
    if (first + i >= chunk.tokens) continue;
    packs_of<T, kWidth>(p.out, chunk.row(first + i))[head * kWarpSize + lane_index()] =
        Pack<T, kWidth>::of([&](int c) { return values[c]; });
  }
  if (chunk.first_token + first == 0) convolution.keep_history(1);
}

template <class T>
__global__ void __launch_bounds__(kPrepareThreads, kBlocksPerSm)
    prepare(const __grid_constant__ DeltaParams p) {
  let_next_start();
  const ChunkNumbers numbers(p);
  const int index = numbers.sequence_of(blockIdx.y);
  if (index >= p.sequences) return wait_for_inputs();
  const Sequence sequence(p, p.first_sequence + index);
  const int first_token = (blockIdx.y - numbers.first_of(index)) * kDeltaChunk;
  const Chunk chunk{sequence, first_token, min(kDeltaChunk, sequence.rows - first_token)};
  if (blockIdx.x < p.layer.key_heads) {
    prepare_key_head<T>(p, chunk, blockIdx.x);
  } else {
    prepare_value_head<T>(p, chunk, blockIdx.x - p.layer.key_heads);
  }
}

}  // namespace
}  // namespace foveal::cuda::delta

namespace foveal::cuda {

DeltaKernel delta_prepare_kernel(DType dtype) {
  return {dtype == DType::kFloat16 ? delta::prepare<half> : delta::prepare<nv_bfloat16>,
          delta::kPrepareThreads, sizeof(delta::PrepareSpace)};
}

}  // namespace foveal::cuda
