// The second and third kernels of the chunked delta rule (kernels.h), which serves prefill. `scan`
// carries the state through a sequence's chunks; a block takes half of one value head's channels.
//
// Value channels never mix, so each warp keeps kTile rows of Sᵀ in its registers, as float32, from
// the first chunk to the last. With a token to a column, U the changes to the state, and the names
// of ChunkMixing:
//   U solves  U = (V - Sᵀ Kᵀ from_start - U Aᵀ) beta,  a tile of tokens at a time;
//   O = Sᵀ Qᵀ from_start + U scoresᵀ;
//   Sᵀ = Sᵀ from_start[last] + (U to_end) K.
// The block's warps share two stages of shared memory, which hold what `prepare` left.

#include "backends/cuda/delta/tiles.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda::delta {
namespace {

constexpr int kScanWarps = kDeltaHead / kTile / kDeltaSlices;
constexpr int kScanThreads = kScanWarps * kWarpSize;
constexpr int kStages = 2;

struct Stage {
  ChunkKeys keys;
  ChunkMixing mixing;
};

struct ScanSpace {
  Stage stages[kStages];
  Mbarrier filled[kStages];
};

/// Every thread of the block calls it.
template <class Data>
__device__ void start_copy(Data& to, const Data& from, bool use_tma, Mbarrier& barrier) {
  if (!use_tma) {
#pragma unroll 4
    for (int i = threadIdx.x; i < sizeof(Data) / 16; i += kScanThreads) {
      copy_16_bytes(shared_address(&to) + 16 * i, reinterpret_cast<const uint4*>(&from) + i);
    }
  } else if (threadIdx.x == 0) {
    barrier.expect(sizeof(Data));
    copy_bulk(shared_address(&to), &from, sizeof(Data), CachePolicy::normal(), barrier);
  }
}

/// Transposes the 8 x 8 matrix of which each lane holds a pair.
__device__ uint32_t transposed(uint32_t pair) {
  uint32_t result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(pair));
  return result;
}

/// A warp's kTile value channels of a sequence's rows of `out`. Its rows of a tile are the channels
/// in such an order that, transposed, each lane has four neighbours to load or store.
class Channels {
 public:
  static constexpr int kEighths = kDeltaChunk / 8;

  /// Each lane's share of a chunk, for every eight tokens.
  struct Fetched {
    uint2 quads[kEighths];

    __device__ Operand tile(int index) const {
      const uint2 first = quads[2 * index];
      const uint2 second = quads[2 * index + 1];
      return {transposed(first.x), transposed(first.y), transposed(second.x), transposed(second.y)};
    }
  };

  __device__ static int channel_of_row(int row) { return row % 8 / 2 * 4 + row / 8 * 2 + row % 2; }

  __device__ Channels(const Matrix& out, const Sequence& sequence, int column)
      : step_(8 * out.stride / 4),
        rows_(sequence.rows - lane_index() / 4),
        quads_(static_cast<uint2*>(out.data) + lane_index() % 4 +
               ((sequence.first_row + lane_index() / 4) * out.stride + column) / 4) {}

  /// Of the current chunk, or one that many further on.
  __device__ Fetched fetch(int ahead) const {
    Fetched fetched;
#pragma unroll
    for (int i = 0; i < kEighths; ++i) {
      const int eighth = ahead * kEighths + i;
      fetched.quads[i] = 8 * eighth < rows_ ? quads_[eighth * step_] : uint2{};
    }
    return fetched;
  }

  /// Writes the current chunk, and moves to the next.
  template <class T>
  __device__ void write(const Sums (&tiles)[kTokenTiles]) {
#pragma unroll
    for (int i = 0; i < kEighths; ++i) {
      const Operand tile = tiles[i / 2].rounded<T>();
      const uint2 quad{transposed(tile.pairs[i % 2 * 2]), transposed(tile.pairs[i % 2 * 2 + 1])};
      if (8 * i < rows_) quads_[i * step_] = quad;
    }
    quads_ += kEighths * step_;
    rows_ -= kDeltaChunk;
  }

 private:
  int step_;  // Quads from a row to the eighth after it.
  int rows_;  // From this lane's first to the sequence's last.
  uint2* quads_;
};

/// A warp's rows of Sᵀ.
template <class T>
class StateRows {
 public:
  __device__ StateRows(const Piece& piece, int first_channel, bool has_state)
      : rows_(piece.state() + first_channel * kDeltaHead) {
    if (!has_state) return;
#pragma unroll
    for (int i = 0; i < 4 * kKeyTiles; ++i) tiles_[i / 4].set_pair(i % 4, stored(i / 4, i % 4));
    const int carried = piece.header().carried;
#pragma unroll 1
    for (int i = 0; i < carried; ++i) {
      replay(*reinterpret_cast<const LogEntry*>(piece.entry(i)), first_channel);
    }
  }

  __device__ void save() const {
#pragma unroll
    for (int i = 0; i < 4 * kKeyTiles; ++i) stored(i / 4, i % 4) = tiles_[i / 4].pair(i % 4);
  }

  /// Takes in a chunk, and gives its outputs.
  __device__ void advance(Stage& stage, const Channels::Fetched& values,
                          Sums (&outputs)[kTokenTiles]) {
    ChunkMixing& mixing = stage.mixing;
    Sums residuals[kTokenTiles];
    multiply(stage.keys, residuals, outputs);
#pragma unroll
    for (int t = 0; t < kTokenTiles; ++t) {
      outputs[t] = outputs[t].scaled_by(mixing.from_start + t * kTile);
      const Sums recalled = residuals[t].scaled_by(mixing.from_start + t * kTile);
      const Operand tile = values.tile(t);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 value = unpack<T>(tile.pairs[i]);
        residuals[t].set_pair(i, {value.x - recalled.pair(i).x, value.y - recalled.pair(i).y});
      }
    }
    const float decay = mixing.from_start[kDeltaChunk - 1];
#pragma unroll
    for (int i = 0; i < 8 * kKeyTiles; ++i) tiles_[i / 8].values[i % 8] *= decay;

#pragma unroll
    for (int j = 0; j < kTokenTiles; ++j) {
      Sums changes;
      changes.add_mma<T>(residuals[j].rounded<T>(), block_of(mixing.solver, j, j));
      const Operand rounded = changes.rounded<T>();
#pragma unroll
      for (int t = j; t < kTokenTiles; ++t) {
        if (t > j) residuals[t].add_mma<T>(rounded, block_of(mixing.solver, t, j));
        outputs[t].add_mma<T>(rounded, block_of(mixing.scores, t, j));
      }
      const Operand lasting = changes.scaled_by(mixing.to_end + j * kTile).rounded<T>();
#pragma unroll
      for (int d = 0; d < kKeyTiles; ++d) {
        tiles_[d].add_mma<T>(lasting, load_transposed(stage.keys.keys, j, d));
      }
    }
  }

 private:
  __device__ void replay(const LogEntry& entry, int first_channel) {
#pragma unroll
    for (int i = 0; i < 8 * kKeyTiles; ++i) {
      const int pair = i % 8 / 2;
      const float change = entry.change[first_channel + Channels::channel_of_row(pair_row(pair))];
      float& value = tiles_[i / 8].values[i % 8];
      value =
          fmaf(change, entry.key[i / 8 * kTile + pair_column(pair) + i % 2], entry.decay * value);
    }
  }

  __device__ float2& stored(int tile, int pair) const {
    const int row = Channels::channel_of_row(pair_row(pair));
    return reinterpret_cast<float2&>(rows_[row * kDeltaHead + tile * kTile + pair_column(pair)]);
  }

  __device__ void multiply(const ChunkKeys& chunk, Sums (&with_keys)[kTokenTiles],
                           Sums (&with_queries)[kTokenTiles]) const {
#pragma unroll
    for (int d = 0; d < kKeyTiles; ++d) {
      const Operand state = tiles_[d].rounded<T>();
#pragma unroll
      for (int t = 0; t < kTokenTiles; ++t) {
        with_keys[t].add_mma<T>(state, load_right(chunk.keys, t, d));
        with_queries[t].add_mma<T>(state, load_right(chunk.queries, t, d));
      }
    }
  }

  float* rows_;
  Sums tiles_[kKeyTiles];
};

template <class T>
__global__ void __launch_bounds__(kScanThreads, 2) scan(const __grid_constant__ DeltaParams p) {
  extern __shared__ uint4 scan_memory[];
  ScanSpace& space = *reinterpret_cast<ScanSpace*>(scan_memory);
  const int head = blockIdx.x / kDeltaSlices;
  const int first_channel =
      (blockIdx.x % kDeltaSlices * kScanWarps + threadIdx.x / kWarpSize) * kTile;

  const Sequence sequence(p, p.first_sequence + blockIdx.y);
  const int chunks = ceil_div(sequence.rows, kDeltaChunk);
  const int first_chunk = ChunkNumbers(p).first_of(blockIdx.y);
  const ChunkKeys* keys = p.keys + first_chunk * p.layer.key_heads + head / p.layer.group;
  const ChunkMixing* mixing = p.mixing + first_chunk * p.layer.value_heads + head;
  const auto fill = [&](int chunk) {
    if (chunk >= chunks) return;
    Stage& stage = space.stages[chunk % kStages];
    Mbarrier& barrier = space.filled[chunk % kStages];
    start_copy(stage.keys, keys[chunk * p.layer.key_heads], p.use_tma, barrier);
    start_copy(stage.mixing, mixing[chunk * p.layer.value_heads], p.use_tma, barrier);
    if (!p.use_tma) {
      barrier.arrive_after_copies();
    } else if (threadIdx.x == 0) {
      barrier.arrive();
    }
  };
  Channels channels(p.out, sequence, head * kDeltaHead + first_channel);
  const Piece piece = sequence.piece(p, head);
  if (threadIdx.x < kStages) space.filled[threadIdx.x].start(p.use_tma ? 1 : kScanThreads);
  __syncthreads();

  wait_for_inputs();
#pragma unroll 1
  for (int chunk = 0; chunk < kStages; ++chunk) fill(chunk);
  StateRows<T> state(piece, first_channel, sequence.has_state());
  Channels::Fetched next = channels.fetch(0);
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const Channels::Fetched values = next;
    next = channels.fetch(1);
    space.filled[chunk % kStages].wait(chunk / kStages % 2);
    Sums outputs[kTokenTiles];
    state.advance(space.stages[chunk % kStages], values, outputs);
    channels.write<T>(outputs);
    __syncthreads();
    fill(chunk + kStages);
  }
  let_next_start();
  state.save();
  finish_copies();
}

constexpr int kFinishThreads = kDeltaFinishHeads * kRowPacks;

/// The third kernel: out = rms_norm(o) × silu(z) for each head, in place. A block takes
/// kDeltaFinishHeads heads of one token each, and a thread one pack.
template <class T>
__global__ void __launch_bounds__(kFinishThreads) finish(const __grid_constant__ DeltaParams p) {
  using Values = Pack<T, kPackWidth>;
  const int heads = p.layer.value_heads;
  const int index = blockIdx.x * kDeltaFinishHeads + threadIdx.x / kRowPacks;
  const int row = p.first_prompt_row + index / heads;
  const int pack = index % heads * kRowPacks + threadIdx.x % kRowPacks;
  const bool present = row < p.batch.tokens;

  let_next_start();
  const auto weights =
      reinterpret_cast<const Pack<float, kPackWidth>*>(p.layer.norm_weight)[pack % kRowPacks];
  wait_for_inputs();
  const Values o = present ? packs_of<T, kPackWidth>(p.out, row)[pack] : Values{};
  const Values z = present ? packs_of<T, kPackWidth>(p.in.z, row)[pack] : Values{};
  float squares = 0;
#pragma unroll
  for (int c = 0; c < kPackWidth; ++c) squares += element(o, c) * element(o, c);
  // The scan left out the queries' factor of 1 / sqrt(kDeltaHead).
  const float scale =
      rsqrtf(lanes_sum<kRowPacks>(squares) / kDeltaHead + kDeltaHead * p.layer.norm_epsilon);
  if (!present) return;
  packs_of<T, kPackWidth>(p.out, row)[pack] =
      Values::of([&](int c) { return element(o, c) * scale * weights[c] * silu(element(z, c)); });
}

}  // namespace
}  // namespace foveal::cuda::delta

namespace foveal::cuda {

DeltaKernel delta_scan_kernel(DType dtype) {
  return {dtype == DType::kFloat16 ? delta::scan<half> : delta::scan<nv_bfloat16>,
          delta::kScanThreads, sizeof(delta::ScanSpace)};
}

DeltaKernel delta_finish_kernel(DType dtype) {
  return {dtype == DType::kFloat16 ? delta::finish<half> : delta::finish<nv_bfloat16>,
          delta::kFinishThreads};
}

}  // namespace foveal::cuda
