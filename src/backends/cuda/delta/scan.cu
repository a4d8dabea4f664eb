// The second and third kernels of the chunked delta rule (kernels.h), on GPUs other than sm_90.
// `scan` carries the state through a sequence's chunks; a block takes half of one value head's
// channels.
//
// Value channels never mix, so each warp keeps kTile rows of Sᵀ in its registers, as float32, from
// the first chunk to the last. With a token to a column, and the names of ChunkMixing:
//   R = V - Sᵀ Kᵀ from_start;
//   O = Sᵀ Qᵀ from_start + R kOutputsᵀ;
//   Sᵀ = Sᵀ from_start[last] + (R kChangesᵀ) K.
// The block's warps share two stages of shared memory, which hold what `prepare` left.

#include "backends/cuda/delta/state_rows.cuh"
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
__device__ void start_copy(Data& to, const Data& from) {
#pragma unroll 4
  for (int i = threadIdx.x; i < sizeof(Data) / 16; i += kScanThreads) {
    copy_16_bytes(shared_address(&to) + 16 * i, reinterpret_cast<const uint4*>(&from) + i);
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

__device__ RightOperand mixing_block(const ChunkMixing& mixing, ChunkMixing::Kind kind, int row,
                                     int column) {
  const int matrix = lane_index() / 8;
  const auto& pairs = mixing.blocks[ChunkMixing::index(row, column)].pairs;
  RightOperand block;
  load_matrices(block.pairs,
                shared_address(&pairs[matrix / 2][kind][matrix % 2][lane_index() % 8 * 4]));
  return block;
}

/// Takes a chunk into a warp's rows of Sᵀ, and gives its outputs.
template <class T, class State>
__device__ void advance(State& state, const Stage& stage, const Channels::Fetched& values,
                        Sums (&outputs)[kTokenTiles]) {
  const ChunkMixing& mixing = stage.mixing;
  Sums recalled[kTokenTiles];
#pragma unroll
  for (int d = 0; d < kKeyTiles; ++d) {
    const Operand rounded = state.tiles[d].template rounded<T>();
#pragma unroll
    for (int t = 0; t < kTokenTiles; ++t) {
      recalled[t].add_mma<T>(rounded, load_right(stage.keys.keys, t, d));
      outputs[t].add_mma<T>(rounded, load_right(stage.keys.queries, t, d));
    }
  }
  state.scale(mixing.from_start[kDeltaChunk - 1]);
  Operand residuals[kTokenTiles];
#pragma unroll
  for (int t = 0; t < kTokenTiles; ++t) {
    residuals[t] = residuals_of<T>(values.tile(t), recalled[t], mixing.from_start + t * kTile);
    outputs[t] = outputs[t].scaled_by(mixing.from_start + t * kTile);
    Sums changes;
#pragma unroll
    for (int j = 0; j <= t; ++j) {
      changes.add_mma<T>(residuals[j], mixing_block(mixing, ChunkMixing::kChanges, t, j));
      outputs[t].add_mma<T>(residuals[j], mixing_block(mixing, ChunkMixing::kOutputs, t, j));
    }
#pragma unroll
    for (int d = 0; d < kKeyTiles; ++d) {
      state.tiles[d].template add_mma<T>(changes.rounded<T>(),
                                         load_transposed(stage.keys.keys, t, d));
    }
  }
}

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
    start_copy(stage.keys, keys[chunk * p.layer.key_heads]);
    start_copy(stage.mixing, mixing[chunk * p.layer.value_heads]);
    space.filled[chunk % kStages].arrive_after_copies();
  };
  Channels channels(p.out, sequence, head * kDeltaHead + first_channel);
  const Piece piece = sequence.piece(p, head);
  if (threadIdx.x < kStages) space.filled[threadIdx.x].start(kScanThreads);
  __syncthreads();

  wait_for_inputs();
#pragma unroll 1
  for (int chunk = 0; chunk < kStages; ++chunk) fill(chunk);
  StateRows state(piece, sequence.has_state(),
                  [=](int row) { return first_channel + Channels::channel_of_row(row); });
  Channels::Fetched next = channels.fetch(0);
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const Channels::Fetched values = next;
    next = channels.fetch(1);
    space.filled[chunk % kStages].wait(chunk / kStages % 2);
    Sums outputs[kTokenTiles];
    advance<T>(state, space.stages[chunk % kStages], values, outputs);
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
  const float scale = output_scale(p.layer, lanes_sum<kRowPacks>(squares));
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
