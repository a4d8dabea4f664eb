// The second kernel of the chunked delta rule (kernels.h) on sm_90: it convolves v, carries the
// state through a sequence's chunks by the formulas of scan.cu, and normalizes and gates the
// outputs.
//
// A cluster of two blocks takes one value head of one sequence, and each block 64 of its channels.
// A block's three warpgroups are a pipeline over the chunks:
//   the first convolves v, and fetches what `prepare` left by TMA;
//   the second keeps its rows of Sᵀ in wgmma accumulators, and does nothing but the recurrence;
//   the third finishes the outputs. It trades each token's sum of squares with the other block.

#include "backends/cuda/delta/convolution.cuh"
#include "backends/cuda/delta/state_rows.cuh"
#include "backends/cuda/gemm/rounded_rows.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/shared_ring.cuh"
#include "backends/cuda/ptx/warpgroup.cuh"

namespace foveal::cuda::delta {
namespace {

constexpr int kSlice = kDeltaHead / kDeltaSlices;  // A block's value channels.
constexpr int kGroupWarps = 4;
constexpr int kGroupThreads = kGroupWarps * kWarpSize;
constexpr int kThreads = 3 * kGroupThreads;
constexpr int kStages = 3;

/// A block's channels of a chunk. Rows are padded so that eight in turn start in different banks.
struct alignas(16) SliceRows {
  uint16_t values[kDeltaChunk][kSlice + 8];
};

struct alignas(kSwizzleBytes) Stage {
  ChunkKeys keys;
  /// [column][row], with zeros above the diagonal.
  ChunkMixing::Block mixing[ChunkMixing::kSide][ChunkMixing::kSide];
  float from_start[kDeltaChunk];
  SliceRows values;
};

/// What a token's output needs from the other block.
struct alignas(8) Totals {
  float squares;
  float largest;  // Magnitude, before the norm's factor.
};

struct ScanSpace {
  SharedRing<Stage, kStages> inputs;
  SharedRing<SliceRows, 2> outputs;
  Totals totals[2][kDeltaChunk];  // By the parity of the chunk.
  Mbarrier traded[2][kGroupWarps];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int kPrefetchChunks = 3;  // How far ahead rows are fetched into L2.

using InputCursor = decltype(ScanSpace::inputs)::Cursor;
using OutputCursor = decltype(ScanSpace::outputs)::Cursor;

__device__ int head_index() { return blockIdx.x / kDeltaSlices; }
__device__ int first_channel() { return blockIdx.x % kDeltaSlices * kSlice; }
__device__ int group_thread() { return threadIdx.x % kGroupThreads; }
__device__ int group_warp() { return group_thread() / kWarpSize; }

/// For one thread.
__device__ void fetch_chunk(const DeltaParams& p, int chunk, bool has_later, Stage& stage,
                            Mbarrier& barrier) {
  const ChunkKeys* keys = p.keys + chunk * p.layer.key_heads + head_index() / p.layer.group;
  const ChunkMixing* mixing = p.mixing + chunk * p.layer.value_heads + head_index();
  const CachePolicy policy = CachePolicy::normal();
  barrier.expect(sizeof *keys + sizeof *mixing);
  copy_bulk(shared_address(&stage.keys), keys, sizeof *keys, policy, barrier);
#pragma unroll
  for (int j = 0; j < ChunkMixing::kSide; ++j) {
    // `from_start` follows the last block in both places.
    const int bytes = (ChunkMixing::kSide - j) * sizeof(ChunkMixing::Block) +
                      (j + 1 == ChunkMixing::kSide ? sizeof stage.from_start : 0);
    copy_bulk(shared_address(&stage.mixing[j][j]), &mixing->blocks[ChunkMixing::index(j, j)], bytes,
              policy, barrier);
  }
  if (!has_later) return;
  if (first_channel() > 0) {
    prefetch_bulk(mixing + kPrefetchChunks * p.layer.value_heads, sizeof *mixing, policy);
  } else if (head_index() % p.layer.group == 0) {
    prefetch_bulk(keys + kPrefetchChunks * p.layer.key_heads, sizeof *keys, policy);
  }
}

template <class T>
__device__ __forceinline__ void feed(const DeltaParams& p, const Sequence& sequence,
                                     ScanSpace& space) {
  constexpr int kRowThreads = kGroupThreads / kChunkRuns;
  constexpr int kWidth = kSlice / kRowThreads;
  const int pack = group_thread() % kRowThreads;
  const int first = group_thread() / kRowThreads * kRunTokens;
  const Convolution<T, kWidth> convolution(p, sequence, head_index(),
                                           2 * kDeltaHead + first_channel() + pack * kWidth);
  int chunk = ChunkNumbers(p).first_of(blockIdx.y);
  InputCursor inputs(space.inputs);
  wait_for_inputs();
  auto next = convolution.load(first);
#pragma unroll 1
  for (int token = 0; token < sequence.rows; token += kDeltaChunk, ++chunk) {
    const int later = token + kPrefetchChunks * kDeltaChunk;
    inputs.wait_until_free();
    if (group_thread() == 0) {
      fetch_chunk(p, chunk, later < sequence.rows, inputs.stage(), inputs.filling());
    }
    const auto run = next;
    next = convolution.load(token + kDeltaChunk + first);
    if (pack < kRunTokens && later + first + pack < sequence.rows) {
      prefetch_line(&convolution.input(later + first + pack));
    }
#pragma unroll
    for (int i = 0; i < kRunTokens; ++i) {
      float values[kWidth];
      convolution.apply(run, i, values);
      reinterpret_cast<Pack<T, kWidth>*>(inputs.stage().values.values[first + i])[pack] =
          Pack<T, kWidth>::of([&](int c) { return values[c]; });
    }
    inputs.publish_from_warp();
  }
  if (first == 0) convolution.keep_history(1);
}

/// Four tiles side by side, which are the accumulators of one wgmma.
template <class T, bool kAdd, bool kTransposed>
__device__ __forceinline__ void start_wgmma(Sums* tiles, const Operand& a, uint64_t b) {
  float* sums = tiles->values;
  FOVEAL_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38", "r"(a.pairs[0]),
               "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "l"(b), "n"(int{kAdd}),
               "n"(int{kTransposed}))
}

template <int kCount>
__device__ __forceinline__ void pin_tiles(Sums (&tiles)[kCount]) {
#pragma unroll
  for (Sums& tile : tiles) pin(tile.values);
}

template <int kCount>
__device__ __forceinline__ void pin_tiles(Operand (&tiles)[kCount]) {
#pragma unroll
  for (Operand& tile : tiles) pin(tile.pairs);
}

/// Starts sums = state × rowsᵀ.
template <class T>
__device__ __forceinline__ void start_recall(Sums (&sums)[kTokenTiles],
                                             const Operand (&state)[kKeyTiles], uint32_t rows) {
  const uint64_t first = describe_swizzled(rows);
  begin_wgmma();
  start_wgmma<T, false, false>(sums, state[0], first);
#pragma unroll
  for (int d = 1; d < kKeyTiles; ++d) {
    start_wgmma<T, true, false>(sums, state[d], first + (ChunkRows::offset(0, 2 * d) >> 4));
  }
  commit_wgmma();
}

/// Starts sums = residuals × mixingᵀ, or for the outputs, sums += that.
template <class T, ChunkMixing::Kind kKind>
__device__ __forceinline__ void start_mixing(Sums (&sums)[kTokenTiles],
                                             const Operand (&residuals)[kTokenTiles],
                                             uint32_t mixing) {
  constexpr int kMatrixBytes = 128;
  const uint64_t first =
      describe(mixing + kKind * 2 * kMatrixBytes, kMatrixBytes, 4 * kMatrixBytes);
  begin_wgmma();
  start_wgmma<T, kKind == ChunkMixing::kOutputs, false>(sums, residuals[0], first);
#pragma unroll
  for (int j = 1; j < kTokenTiles; ++j) {
    start_wgmma<T, true, false>(sums, residuals[j], first + (j * sizeof(Stage::mixing[0]) >> 4));
  }
  commit_wgmma();
}

/// Starts state += changes × keys.
template <class T>
__device__ __forceinline__ void start_update(Sums (&state)[kKeyTiles],
                                             const Operand (&changes)[kTokenTiles], uint32_t keys) {
  const uint64_t first = describe_swizzled(keys) | kSwizzleBytes >> 4 << 16;
  begin_wgmma();
#pragma unroll
  for (int d = 0; d < kKeyTiles; d += kKeyTiles / 2) {
#pragma unroll
    for (int j = 0; j < kTokenTiles; ++j) {
      start_wgmma<T, true, true>(&state[d], changes[j],
                                 first + (ChunkRows::offset(j * kTile, 2 * d) >> 4));
    }
  }
  commit_wgmma();
}

/// The address that this lane gives to move the warp's channels of a tile of tokens, transposed.
__device__ uint32_t slice_address(const SliceRows& rows, int tile) {
  const int matrix = lane_index() / 8;
  return shared_address(&rows.values[tile * kTile + matrix / 2 * 8 + lane_index() % 8]
                                    [group_warp() * kTile + matrix % 2 * 8]);
}

__device__ void store_transposed(uint32_t address, const Operand& tile) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
      "r"(tile.pairs[0]), "r"(tile.pairs[1]), "r"(tile.pairs[2]), "r"(tile.pairs[3])
      : "memory");
}

/// Each wgmma is followed by an independent one, which runs while its result is being worked on.
template <class T>
__device__ __forceinline__ void recur(const DeltaParams& p, const Sequence& sequence,
                                      ScanSpace& space) {
  const Piece piece = sequence.piece(p, head_index());
  InputCursor inputs(space.inputs);
  OutputCursor results(space.outputs);
  wait_for_inputs();
  StateRows state(piece, sequence.has_state(),
                  [](int row) { return first_channel() + group_warp() * kTile + row; });
  Sums recalled[kTokenTiles];  // And then the changes.
  Sums outputs[kTokenTiles];
#pragma unroll 1
  for (int token = 0; token < sequence.rows; token += kDeltaChunk) {
    const Stage& stage = inputs.stage();
    const uint32_t keys = inputs.address() + offsetof(ChunkKeys, keys);
    const uint32_t mixing = inputs.address() + offsetof(Stage, mixing);
    Operand rounded[kKeyTiles];
#pragma unroll
    for (int d = 0; d < kKeyTiles; ++d) rounded[d] = state.tiles[d].template rounded<T>();
    inputs.wait_until_filled();
    pin_tiles(rounded);
    pin_tiles(recalled);
    pin_tiles(outputs);
    state.scale(stage.from_start[kDeltaChunk - 1]);
    pin_tiles(state.tiles);
    start_recall<T>(recalled, rounded, keys);
    start_recall<T>(outputs, rounded, inputs.address() + offsetof(ChunkKeys, queries));

    Operand residuals[kTokenTiles];
#pragma unroll
    for (int t = 0; t < kTokenTiles; ++t) {
      load_matrices_transposed(residuals[t].pairs, slice_address(stage.values, t));
    }
    wait_for_wgmma<1>();
    pin_tiles(recalled);
#pragma unroll
    for (int t = 0; t < kTokenTiles; ++t) {
      residuals[t] = residuals_of<T>(residuals[t], recalled[t], stage.from_start + t * kTile);
    }
    pin_tiles(residuals);
    start_mixing<T, ChunkMixing::kChanges>(recalled, residuals, mixing);

    wait_for_wgmma<1>();
    pin_tiles(outputs);
#pragma unroll
    for (int t = 0; t < kTokenTiles; ++t)
      outputs[t] = outputs[t].scaled_by(stage.from_start + t * kTile);
    pin_tiles(outputs);
    start_mixing<T, ChunkMixing::kOutputs>(outputs, residuals, mixing);

    wait_for_wgmma<1>();
    pin_tiles(recalled);
    Operand changes[kTokenTiles];
#pragma unroll
    for (int t = 0; t < kTokenTiles; ++t) changes[t] = recalled[t].rounded<T>();
    pin_tiles(changes);
    start_update<T>(state.tiles, changes, keys);

    wait_for_wgmma<1>();
    pin_tiles(outputs);
    results.wait_until_free();
#pragma unroll
    for (int t = 0; t < kTokenTiles; ++t) {
      store_transposed(slice_address(results.stage(), t), outputs[t].rounded<T>());
    }
    results.publish_from_warp();
    wait_for_wgmma<0>();
    pin_tiles(state.tiles);
    inputs.release();
  }
  state.save();
}

/// Sends to the same place in the other block's shared memory.
__device__ void send(const Totals& totals, Totals& place, Mbarrier& barrier) {
  asm volatile(
      "{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; "
      "mapa.shared::cluster.u32 barrier, %1, %2; "
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [to], {%3, %4}, [barrier]; }" ::
          "r"(shared_address(&place)),
      "r"(barrier.address()), "r"(1 - blockIdx.x % kDeltaSlices), "f"(totals.squares),
      "f"(totals.largest)
      : "memory");
}

/// out = rms_norm(o) × silu(z). A warp takes kTile tokens of a chunk, and a thread one pack of
/// four. Two places for totals are enough: a warp sends those of a chunk only after it has those
/// before.
template <class T>
__device__ __forceinline__ void finish(const DeltaParams& p, const Sequence& sequence,
                                       ScanSpace& space) {
  using Values = Pack<T, kPackWidth>;
  constexpr int kLanes = kSlice / kPackWidth;
  constexpr int kTokens = kTile * kLanes / kWarpSize;
  const int own = lane_index() % kLanes;
  const int first = group_warp() * kTile + lane_index() / kLanes * kTokens;
  const int pack = blockIdx.x * kLanes + own;
  const auto weights =
      reinterpret_cast<const Pack<float, kPackWidth>*>(p.layer.norm_weight)[pack % kRowPacks];
  const Values* first_z = packs_of<T, kPackWidth>(p.in.z, sequence.first_row) + pack;
  Values* first_out = packs_of<T, kPackWidth>(p.out, sequence.first_row) + pack;
  const auto z_of = [&](int token) {
    return rows_after(first_z, min(token, sequence.rows - 1), p.in.z);
  };
  OutputCursor results(space.outputs);
  wait_for_inputs();
  Values z[kTokens];
#pragma unroll
  for (int i = 0; i < kTokens; ++i) z[i] = *z_of(first + i);
#pragma unroll 1
  for (int chunk = 0; chunk * kDeltaChunk < sequence.rows; ++chunk) {
    const int token = chunk * kDeltaChunk + first;
    float gated[kTokens][kPackWidth];
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
#pragma unroll
      for (int c = 0; c < kPackWidth; ++c) gated[i][c] = weights[c] * silu(element(z[i], c));
      pin(gated[i]);
      z[i] = *z_of(token + kDeltaChunk + i);
    }
    if (own < kTokens) prefetch_line(z_of(token + kPrefetchChunks * kDeltaChunk + own));

    results.wait_until_filled();
    Values o[kTokens];
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      o[i] = reinterpret_cast<const Values*>(results.stage().values[first + i])[own];
    }
    Totals totals[kTokens] = {};
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
#pragma unroll
      for (int c = 0; c < kPackWidth; ++c) {
        gated[i][c] *= element(o[i], c);
        totals[i].squares += element(o[i], c) * element(o[i], c);
        totals[i].largest = fmaxf(totals[i].largest, fabsf(gated[i][c]));
      }
#pragma unroll
      for (int distance = 1; distance < kLanes; distance *= 2) {
        totals[i].squares += __shfl_xor_sync(kAllLanes, totals[i].squares, distance);
        totals[i].largest =
            fmaxf(totals[i].largest, __shfl_xor_sync(kAllLanes, totals[i].largest, distance));
      }
    }
    results.release();

    Totals* others = &space.totals[chunk % 2][first];
    Mbarrier& traded = space.traded[chunk % 2][group_warp()];
    if (own == 0) {
#pragma unroll
      for (int i = 0; i < kTokens; ++i) send(totals[i], others[i], traded);
    }
    if (lane_index() == 0) {
      traded.expect(kTile * sizeof(Totals));
      traded.arrive();
    }
    traded.wait(chunk / 2 % 2);

    Values out[kTokens];
    float largest[kTokens];
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      const Totals other = others[i];
      const float scale = output_scale(p.layer, totals[i].squares + other.squares);
      out[i] = Values::of([&](int c) { return gated[i][c] * scale; });
      // Rounding keeps order, so this is the largest magnitude in the head's output.
      largest[i] = static_cast<T>(fmaxf(totals[i].largest, other.largest) * scale);
      if (token + i < sequence.rows) *rows_after(first_out, token + i, p.out) = out[i];
    }
    if (p.rounded.values == nullptr) continue;
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      float values[kPackWidth];
#pragma unroll
      for (int c = 0; c < kPackWidth; ++c) values[c] = element(out[i], c);
      write_scaled<kPackWidth>(p.rounded, sequence.first_row + token + i, pack * kPackWidth, values,
                               activation_scale(largest[i]), token + i < sequence.rows);
    }
  }
}

template <class T>
__device__ __forceinline__ void run_block(const DeltaParams& p) {
  extern __shared__ char scan_memory[];
  auto& space = *reinterpret_cast<ScanSpace*>(scan_memory +
                                              (-shared_address(scan_memory) & kSwizzleBytes - 1));
  let_next_start();
  const Sequence sequence(p, p.first_sequence + blockIdx.y);
  if (threadIdx.x == 0) space.inputs.start(kGroupWarps, kGroupWarps);
  if (threadIdx.x == kWarpSize) space.outputs.start(kGroupWarps, kGroupWarps);
  if (threadIdx.x / kWarpSize == 2 && lane_index() < 2 * kGroupWarps) {
    space.traded[lane_index() % 2][lane_index() / 2].start(1);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
#pragma unroll
  for (Stage& stage : space.inputs.stages) {
#pragma unroll
    for (int j = 1; j < ChunkMixing::kSide; ++j) {
      if (threadIdx.x < j * sizeof(ChunkMixing::Block) / sizeof(uint4)) {
        reinterpret_cast<uint4*>(stage.mixing[j])[threadIdx.x] = {};
      }
    }
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");

  const int group = __shfl_sync(kAllLanes, threadIdx.x / kGroupThreads, 0);
  if (group == 1) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    recur<T>(p, sequence, space);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 136;");
    group == 0 ? feed<T>(p, sequence, space) : finish<T>(p, sequence, space);
  }
}

#endif

template <class T>
__global__ void __launch_bounds__(kThreads, 1) scan_sm90(const __grid_constant__ DeltaParams p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  run_block<T>(p);
#else
  __trap();
#endif
}

}  // namespace
}  // namespace foveal::cuda::delta

namespace foveal::cuda {

DeltaKernel delta_scan_sm90_kernel(DType dtype) {
  return {dtype == DType::kFloat16 ? delta::scan_sm90<half> : delta::scan_sm90<nv_bfloat16>,
          delta::kThreads, sizeof(delta::ScanSpace) + kSwizzleBytes, kDeltaSlices};
}

}  // namespace foveal::cuda
