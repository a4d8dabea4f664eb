// Warp-specialized GEMM with 4-bit weights, by wgmma. Chosen on sm_90 for row tiles of more than 8
// tokens (choose_four_bit.cc).
//
// A tile is up to 16 strips (layout.h) by one row tile. Each strip has a warp, which dequantizes it
// into registers as the A operand; the tokens are the B operand. The last warps fill a ring, whose
// stages hold 128 inputs: the tokens, as two panels with the 128-byte swizzle, and then one block
// of each strip. They use TMA, except to gather the tokens of a group.
//
// Thread blocks are persistent and write from their registers. With split-K or a rare epilogue each
// has one tile, whose sums a cluster adds in order through shared memory.

#include <algorithm>

#include "backends/cuda/gemm/four_bit/common.cuh"
#include "backends/cuda/ptx/tma.cuh"
#include "backends/cuda/ptx/warpgroup.cuh"
#include "backends/cuda/runtime/tensor_map.h"
#include "base/error.h"

namespace foveal::cuda {
namespace {

constexpr int kGroupWarps = 4;
constexpr int kLeastTileRows = 16;
constexpr int kMaxSharedBytes = 226 << 10;

struct Params : GroupedGemm {
  CUtensorMap weight_map;
  CUtensorMap token_map;  // Only without a Grouping.
  FourBitTiling tiling;
  int row_tiles;
  int box_rows;  // Without a Grouping: the rows of every tile.
  int weight_tiles;
  int stage_bytes;
  int stages;
  bool direct;  // Whether `write_directly` applies.
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int kBandTiles = 8;

/// A thread block's tiles, one after the other.
class TileWalk {
 public:
  __device__ explicit TileWalk(const Params& p) : p_(p), next_(blockIdx.x / p.tiling.splits) {}

  /// Tiles are ordered down a band of row tiles and then across, so that those in flight share
  /// their operands in L2. With a Grouping, only a row tile's own tiles share any.
  __device__ bool open() {
    const bool grouped = p_.grouping.tiles;
    const unsigned band = grouped ? 1 : kBandTiles;
    do {
      if (next_ >= p_.row_tiles * p_.weight_tiles) return false;
      const unsigned top = next_ / (band * p_.weight_tiles) * band;
      const unsigned height = min(band, p_.row_tiles - top);
      const unsigned in_band = next_ - top * p_.weight_tiles;
      const int index = top + in_band % height;
      // TMA is slow on a box that passes the last row, so the last tile overlaps the one before.
      rows = grouped ? listed_tile(p_.grouping, index)
                     : RowTile{0, min(index * p_.box_rows, p_.in.rows - p_.box_rows), p_.box_rows};
      first_strip = in_band / height * p_.tiling.strips;
      // The shuffles let the compiler keep these in uniform registers.
      for (int* each : {&rows.group, &rows.first, &rows.count})
        *each = __shfl_sync(kAllLanes, *each, 0);
      next_ += gridDim.x / p_.tiling.splits;
    } while (rows.count == 0);
    return true;
  }

  __device__ int split() const { return blockIdx.x % p_.tiling.splits; }
  __device__ int first_block(int of_split) const {
    return of_split * p_.weights.four_bit.strip_blocks / p_.tiling.splits;
  }

  RowTile rows;
  int first_strip;

 private:
  const Params& p_;
  int next_;
};

/// Copies one block of inputs of a group's tokens. A warp takes two of every eight tokens, and
/// `own_row` is the input row of its token number `lane`, or -1. Absent tokens keep garbage.
template <int kTokens>
__device__ void gather_tokens(const Params& p, uint32_t stage, int block, int warp, int own_row) {
  const int piece = lane_id() % 16;
  const int token = 2 * warp + lane_id() / 16;
  const int col = block * kBlockInputs + piece * kPackWidth;
  const bool present = col < p.in.cols;
  const char* from = static_cast<const char*>(p.in.data) + (present ? col * 2 : 0);
  const uint32_t to = stage + (piece / 8 * kTokens + token) * kBoxBytes + (piece % 8 ^ token) * 16;
  const uint32_t row_bytes = p.in.stride * 2;
#pragma unroll 4
  for (int i = 0; i < kTokens / 8; ++i) {
    const int row = __shfl_sync(kAllLanes, own_row, 2 * i + lane_id() / 16);
    if (row < 0) continue;
    copy_async(to + i * kSwizzleBytes, from + uint64_t{row_bytes} * uint32_t(row), present);
  }
}

template <int kTokens>
__device__ void produce(const Params& p, RingBarriers& barriers, uint32_t ring, int warp) {
  constexpr int kPanelBytes = kTokens * kBoxBytes;
  const FourBitStack& stack = p.weights.four_bit;
  const bool grouped = p.grouping.tiles;
  const bool leader = warp == 0 && lane_id() == 0;
  TileWalk walk(p);
  const int first = walk.first_block(walk.split());
  const int end = walk.first_block(walk.split() + 1);
  const auto copy_weights = [&](int stage, int block) {
    if (!leader) return;
    barriers.filled[stage].expect(p.tiling.strips * stack.block_bytes());
    tma_load(ring + stage * p.stage_bytes + 2 * kPanelBytes, p.weight_map,
             block * stack.block_bytes() / 8,
             walk.rows.group * stack.weight_strips + walk.first_strip,
             p.row_tiles == 1 ? CachePolicy::read_once() : CachePolicy::normal(),
             barriers.filled[stage]);
  };

  bool more = walk.open();
  int ahead = more ? min(p.stages, end - first) : 0;  // Stages whose weights are on their way.
#pragma unroll 1
  for (int stage = 0; stage < ahead; ++stage) copy_weights(stage, first + stage);
  if (leader && !grouped) prefetch_tensor_map(p.token_map);
  wait_for_inputs();
  RingPlace at;
#pragma unroll 1
  for (; more; more = walk.open()) {
    int own_row = row_in_tile(p, walk.rows, lane_id() / 2 * 8 + 2 * warp + lane_id() % 2);
    if (own_row > 0) own_row /= p.fan_out;
#pragma unroll 1
    for (int block = first; block < end; ++block, at.advance(p.stages)) {
      Mbarrier& filled = barriers.filled[at.stage];
      const uint32_t stage = ring + at.stage * p.stage_bytes;
      if (ahead > 0) {
        --ahead;
      } else {
        barriers.emptied[at.stage].wait(at.parity ^ 1);
        copy_weights(at.stage, block);
      }
      if (grouped) {
        gather_tokens<kTokens>(p, stage, block, warp, own_row);
        filled.arrive_after_copies();
      } else if (leader) {
        filled.expect(2 * p.box_rows * kBoxBytes);
        filled.arrive();
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          tma_load(stage + half * kPanelBytes, p.token_map, (2 * block + half) * kBlockInputs / 2,
                   walk.rows.first, CachePolicy::normal(), filled);
        }
      }
      __syncwarp();
    }
  }
  finish_copies();
}

/// Starts sums += weights × tokensᵀ, over one step.
template <class T, int kSums>
__device__ __forceinline__ void start_step(float (&sums)[kSums], const uint32_t (&weights)[4],
                                           uint64_t tokens) {
#define FOVEAL_INPUTS \
  "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(tokens)
#define FOVEAL_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
  if constexpr (kSums == 8) {
    FOVEAL_WGMMA(16, 8, "{%8, %9, %10, %11}, %12, 1, 1, 1, 0", FOVEAL_INPUTS)
  } else if constexpr (kSums == 16) {
    FOVEAL_WGMMA(32, 16, "{%16, %17, %18, %19}, %20, 1, 1, 1, 0", FOVEAL_INPUTS)
  } else if constexpr (kSums == 32) {
    FOVEAL_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, 0", FOVEAL_INPUTS)
  } else if constexpr (kSums == 48) {
    FOVEAL_WGMMA(96, 48, "{%48, %49, %50, %51}, %52, 1, 1, 1, 0", FOVEAL_INPUTS)
  } else {
    FOVEAL_WGMMA(128, 64, "{%64, %65, %66, %67}, %68, 1, 1, 1, 0", FOVEAL_INPUTS)
  }
}

/// Sums `blocks` stages of kTokens, for the first 2 × kSums. With kOverlaps, a warp dequantizes one
/// batch of steps while the batch before it runs.
template <class Format, int kTokens, bool kOverlaps, int kSums>
__device__ __forceinline__ void sum_tile(const Params& p, RingBarriers& barriers, const char* ring,
                                         RingPlace& at, int blocks, int warp,
                                         float (&sums)[kSums]) {
  constexpr int kPanelBytes = kTokens * kBoxBytes;
  constexpr int kBatch = kOverlaps && kTokens == kLargeTileRows ? 2 : kHalfSteps;
  const Format format(p.weights.four_bit);
  const int own_block = 2 * kPanelBytes + warp * p.weights.four_bit.block_bytes();
  int before = -1;
#pragma unroll 1
  for (; blocks > 0; --blocks, at.advance(p.stages)) {
    const char* stage = ring + at.stage * p.stage_bytes;
    const uint64_t tokens = describe_swizzled(shared_address(stage));
    barriers.filled[at.stage].wait(at.parity);
    typename Format::Half halves[2];
    halves[0] = format.load(stage + own_block, 0);
    if (p.grouping.tiles) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#pragma unroll
    for (int first = 0; first < 2 * kHalfSteps; first += kBatch) {
      const int half = first / kHalfSteps;
      uint32_t weights[kBatch][4];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        Format::dequantize(halves[half], first % kHalfSteps + i, weights[i]);
        pin(weights[i]);
      }
      if (first + kBatch == kHalfSteps) halves[1] = format.load(stage + own_block, 1);
      begin_wgmma();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int offset = half * kPanelBytes + (first % kHalfSteps + i) * kStepInputs * 2;
        start_step<typename Format::T>(sums, weights[i], tokens + (offset >> 4));
      }
      commit_wgmma();
      wait_for_wgmma<kOverlaps>();
      if (first == 0 && before >= 0 && lane_id() == 0) barriers.emptied[before].arrive();
    }
    before = at.stage;
  }
  wait_for_wgmma<0>();
  pin(sums);
  if (before >= 0 && lane_id() == 0) barriers.emptied[before].arrive();
}

/// Writes two outputs at a time, with no activation or as a SiLU or tanh GELU gate.
template <class T, int kSums>
__device__ __forceinline__ void write_directly(const Params& p, const RowTile& tile,
                                               const PairEpilogue<T>& epilogue, int strip,
                                               const float (&sums)[kSums]) {
  constexpr int kTokens = 2 * kSums;
  // Read afresh, or all that follows from it would be kept in registers through the main loop.
  unsigned lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  int own_rows[ceil_div(kTokens, kWarpSize)];
#pragma unroll
  for (int i = 0; i * kWarpSize < kTokens; ++i) {
    own_rows[i] = row_in_tile(p, tile, i * kWarpSize + lane);
  }
  const bool gated = p.epilogue.gated;
  const int col = gated ? strip * kStripPairs + lane % 4 * 2 : strip * kStripRows + 2 * (lane / 4);
  char* column = static_cast<char*>(p.out.data) + col * sizeof(T);
  const uint32_t row_bytes = p.out.stride * sizeof(T);
  const auto put = [&](int first, int token, uint32_t two) {
    const int row = __shfl_sync(kAllLanes, own_rows[first / kWarpSize], first % kWarpSize + token);
    if (row < 0 || col >= p.out.cols) return;
    *reinterpret_cast<uint32_t*>(column + uint64_t{row_bytes} * uint32_t(row)) = two;
  };
  if (!gated) {
#pragma unroll
    for (int i = 0; i < kSums / 2; ++i) {
      const float2 two = epilogue.finish(sums[i / 2 * 4 + i % 2], sums[i / 2 * 4 + i % 2 + 2]);
      put(i / 2 * kFragmentTokens, lane % 4 * 2 + i % 2, pack<T>(two.x, two.y));
    }
    return;
  }
  const SigmoidGate gate = SigmoidGate::of(p.epilogue.activation);
  const auto value = [&](int i) {
    const auto [x, up] = epilogue.finish(sums[i], sums[i + 2]);
    return gate(x) * up;
  };
#pragma unroll
  for (int i = 0; i < kSums; i += 4) {
    uint32_t two = pack<T>(value(i), value(i + 1));
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(two));
    put(i / 4 * kFragmentTokens, lane / 4, two);
  }
}

/// Leaves the sums in the ring, as [warp][fragment][lane]. The splits share out the fragments.
template <class T, int kSums>
__device__ __forceinline__ void write_through_ring(const Params& p, const TileWalk& walk,
                                                   const PairEpilogue<T>& epilogue, char* ring,
                                                   int warp, const float (&sums)[kSums]) {
  constexpr int kFragments = kSums / 4;
  const int splits = p.tiling.splits;
  float4* own = reinterpret_cast<float4*>(ring) + warp * kFragments * kWarpSize + lane_id();
  sync_multipliers(p.tiling.strips);
#pragma unroll
  for (int i = 0; i < kSums; i += 4) {
    own[i / 4 * kWarpSize] = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
  }
  sync_cluster();
#pragma unroll 1
  for (int i = (walk.split() + warp) % splits; i * kFragmentTokens < walk.rows.count; i += splits) {
    float4 total{};
#pragma unroll 1
    for (int first = 0; first < splits; first += 4) {
      float4 terms[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        terms[j] =
            first + j < splits
                ? *static_cast<float4*>(__cluster_map_shared_rank(own + i * kWarpSize, first + j))
                : float4{};
      }
      total = total + terms[0] + terms[1] + terms[2] + terms[3];
    }
    const int place = i * kFragmentTokens + lane_id() % 4 * 2;
    epilogue.write(p, total,
                   {row_in_tile(p, walk.rows, place), row_in_tile(p, walk.rows, place + 1)});
  }
  // No block may leave while another still reads its sums.
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

template <class Format, int kTokens, bool kNarrows>
__device__ __forceinline__ void consume(const Params& p, RingBarriers& barriers, char* ring,
                                        int warp) {
  using T = typename Format::T;
  const FourBitStack& stack = p.weights.four_bit;
  TileWalk walk(p);
  const int blocks = walk.first_block(walk.split() + 1) - walk.first_block(walk.split());
  RingPlace at;
  while (walk.open()) {
    const int strip = walk.first_strip + warp;
    if (strip < strips_of(p)) {  // The epilogue will find its factors in the L1 cache.
      const int64_t index = int64_t{walk.rows.group} * stack.weight_strips + strip;
      asm volatile("prefetch.global.L1 [%0];" ::"l"(stack.row_factors + index * kStripRows +
                                                    2 * pair_of_lane()));
    }
    const auto run = [&]<int kWidth>(std::integral_constant<int, kWidth>) {
      float sums[kWidth / 2] = {};
      pin(sums);
      sum_tile<Format, kTokens, !kNarrows>(p, barriers, ring, at, blocks, warp, sums);
      const PairEpilogue<T> epilogue(p, walk.rows.group, strip);
      if (!p.direct) return write_through_ring(p, walk, epilogue, ring, warp, sums);
      write_directly(p, walk.rows, epilogue, strip, sums);
    };
    // With kNarrows a tile takes the narrowest wgmma that holds its rows. That leaves no registers
    // to overlap.
    const int count = walk.rows.count;
    if (!kNarrows || count > 96) {
      run(std::integral_constant<int, kTokens>());
    } else if constexpr (kNarrows) {
      count > 64 ? run(std::integral_constant<int, 96>()) : run(std::integral_constant<int, 64>());
    }
    // This keeps the ring's place in uniform registers. In the one form without it, ptxas would
    // instead run out of registers and serialize the wgmmas.
    if constexpr (kNarrows || kTokens < kLargeTileRows) __syncwarp();
  }
}

#endif

template <class Format, int kTokens, bool kNarrows = false>
__global__ void __maxnreg__(kTokens <= 32 ? 80 : 96)
    four_bit_sm90_kernel(const __grid_constant__ Params p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char memory[];
  __shared__ RingBarriers all_barriers;
  RingBarriers& barriers = *kept(&all_barriers);
  char* ring = kept(memory + -shared_address(memory) % kSwizzleBytes);
  if (threadIdx.x < p.stages) {
    barriers.filled[threadIdx.x].start(p.grouping.tiles ? kGroupWarps * kWarpSize : 1);
    barriers.emptied[threadIdx.x].start(p.tiling.strips);
  }
  if (p.grouping.fresh) wait_for_inputs();
  let_next_start();
  __syncthreads();

  // The shuffle tells the compiler that a warp's lanes agree.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  if (warp >= p.tiling.strips) {
    if constexpr (kTokens == kLargeTileRows) asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    if (warp == p.tiling.strips || p.grouping.tiles) {
      produce<kTokens>(p, barriers, shared_address(ring), warp - p.tiling.strips);
    }
  } else {
    if constexpr (kTokens == kLargeTileRows) asm volatile("setmaxnreg.inc.sync.aligned.u32 112;");
    consume<Format, kTokens, kNarrows>(p, barriers, ring, warp);
  }
#else
  __trap();
#endif
}

auto kernel_for(DType dtype, const FourBitStack& stack, int tile_rows, bool narrows) {
  return with_format(dtype, stack, [&]<class Format>(std::type_identity<Format>) {
    if (tile_rows == 16) return four_bit_sm90_kernel<Format, 16>;
    if (tile_rows == 32) return four_bit_sm90_kernel<Format, 32>;
    if (tile_rows == 64) return four_bit_sm90_kernel<Format, 64>;
    if (narrows) return four_bit_sm90_kernel<Format, kLargeTileRows, true>;
    return four_bit_sm90_kernel<Format, kLargeTileRows>;
  });
}

bool writes_directly(const GroupedGemm& gemm) {
  const Activation activation = gemm.epilogue.activation;
  if (gemm.out.dtype != gemm.in.dtype || !holds_packs(gemm.out)) return false;
  if (!gemm.epilogue.gated) return activation == Activation::kNone;
  return activation == Activation::kSilu || activation == Activation::kGeluTanh;
}

}  // namespace

void prepare_four_bit_sm90(Context& context, const FourBitStack& stack) {
  for (int tile_rows = kLeastTileRows; tile_rows <= kLargeTileRows; tile_rows *= 2) {
    for (const bool narrows : {false, true})
      context.prepare(kernel_for(context.dtype(), stack, tile_rows, narrows), kMaxSharedBytes);
  }
}

void run_four_bit_sm90(const Context& context, const GroupedGemm& gemm,
                       const FourBitTiling& tiling) {
  const FourBitStack& stack = gemm.weights.four_bit;
  const bool grouped = gemm.grouping.tiles;
  Params p{gemm};
  p.weight_map = make_plain_tensor_map(stack.strips, int64_t{stack.weights} * stack.weight_strips,
                                       stack.strip_bytes(), tiling.strips, stack.block_bytes());
  p.tiling = tiling;
  p.row_tiles = gemm.tile_count(tiling.tile_rows);
  if (!grouped) {
    p.box_rows = ceil_div(gemm.in.rows, p.row_tiles);
    p.token_map = make_tensor_map(gemm.in, p.box_rows);
  }
  p.weight_tiles = ceil_div(strips_of(gemm), tiling.strips);
  p.stage_bytes = round_up(2 * tiling.tile_rows * kBoxBytes + tiling.strips * stack.block_bytes(),
                           kSwizzleBytes);
  p.stages =
      std::min((std::min(tiling.ring_bytes, kMaxSharedBytes) - kSwizzleBytes) / p.stage_bytes,
               kMaxRingStages);
  p.direct = tiling.splits == 1 && writes_directly(gemm);
  FOVEAL_CHECK(p.stages >= 2 && tiling.splits <= stack.strip_blocks);

  const int tiles = p.row_tiles * p.weight_tiles;
  const int sums_bytes = tiling.strips * tiling.tile_rows / kFragmentTokens * kFragmentBytes;
  const int bytes = std::max(p.stages * p.stage_bytes, p.direct ? 0 : sums_bytes) + kSwizzleBytes;
  // setmaxnreg needs a whole warpgroup.
  const int producers = grouped || tiling.tile_rows == kLargeTileRows ? kGroupWarps : 1;
  const int resident = context.properties().multiProcessorCount * tiling.resident;
  context.launch(kernel_for(gemm.in.dtype, stack, tiling.tile_rows, grouped || p.box_rows <= 96),
                 {.grid = dim3(p.direct ? std::min(tiles, resident) : tiles * tiling.splits),
                  .block = dim3((tiling.strips + producers) * kWarpSize),
                  .shared_bytes = static_cast<size_t>(bytes),
                  .cluster = static_cast<unsigned>(tiling.splits)},
                 p);
}

}  // namespace foveal::cuda
