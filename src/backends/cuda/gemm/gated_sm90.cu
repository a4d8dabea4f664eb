// A tile is 128 tokens by two halves of up to 128 weight rows: gates, and their ups.
// Blocks stay and take tiles in turn. In each, one thread has the copy engine fill a ring of
// stages, and two warpgroups multiply 64 tokens each. Over 128 tokens blocks work in pairs, on the
// same weight rows: each copies one half to both.

#include <algorithm>

#include "backends/cuda/gemm/gated_sm90.h"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/ptx/async_copy.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/warpgroup.cuh"
#include "backends/cuda/runtime/tensor_map.h"
#include "base/types.h"

namespace foveal::cuda {
namespace {

constexpr int kTileTokens = 128;
constexpr int kGroupTokens = 64;
constexpr int kHalfRows = 128;
constexpr int kStageInputs = kBoxBytes / 2;
constexpr int kStages = 4;
constexpr int kGroupWarps = 4;
constexpr int kThreads = (1 + kTileTokens / kGroupTokens) * kGroupWarps * kWarpSize;

constexpr int kTokenBytes = kTileTokens * kBoxBytes;
constexpr int kHalfBytes = kHalfRows * kBoxBytes;
constexpr int kStageBytes = kTokenBytes + 2 * kHalfBytes;
constexpr int kSharedBytes = kStages * kStageBytes + kSwizzleBytes;

/// x × sigmoid(x × (linear + cubic × x²)) is SiLU or GELU, by the constants.
struct Gate {
  float linear;
  float cubic;
};

struct Params {
  CUtensorMap tokens;
  CUtensorMap weight;
  Matrix out;
  Gate gate;
  int steps;       // Stages in a tile.
  int token_rows;  // In a box of tokens.
  int half_rows;   // In a box of weights, which makes as many outputs.
  int cluster;     // 1, or 2 for pairs.
  int tiles_down;  // Counting a pair's as one.
  int tiles_across;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// Tiles go down this many rows of tiles before across, so that those in work share their operands.
constexpr int kBandTiles = 16;

struct Barriers {
  PhaseBarrier filled[kStages];
  PhaseBarrier emptied[kStages];
};

/// Where a warp is in its block's work.
struct Walk {
  const Params& p;
  Barriers& barriers;
  uint32_t ring;
  int rank = blockIdx.x % p.cluster;
  int tile = blockIdx.x / p.cluster;
  int stage = 0;
  int parity = 0;
  int token = 0;
  int row = 0;

  __device__ bool open_tile() {
    if (tile >= p.tiles_down * p.tiles_across) return false;
    const int band = kBandTiles / p.cluster;
    const int top = tile / (band * p.tiles_across) * band;
    const int height = min(band, p.tiles_down - top);
    const int in_band = tile - top * p.tiles_across;
    token = ((top + in_band % height) * p.cluster + rank) * kTileTokens;
    row = in_band / height * p.half_rows;
    tile += gridDim.x / p.cluster;
    return true;
  }

  __device__ uint32_t address() const { return ring + stage * kStageBytes; }

  __device__ void advance() {
    if (++stage < kStages) return;
    stage = 0;
    parity ^= 1;
  }
};

__device__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

__device__ void copy_box(uint32_t to, const CUtensorMap& map, int col, int row, CachePolicy policy,
                         const PhaseBarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(col), "r"(row), "r"(barrier.address()), "l"(policy.bits)
      : "memory");
}

__device__ void copy_box_to_pair(uint32_t to, const CUtensorMap& map, int col, int row,
                                 const PhaseBarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(col), "r"(row), "r"(barrier.address()), "h"(uint16_t{3})
      : "memory");
}

__device__ void copy_tiles(Walk at) {
  const Params& p = at.p;
  const CachePolicy once = CachePolicy::read_once();  // Only a pair's weights serve other tiles.
  while (at.open_tile()) {
#pragma unroll 1
    for (int col = 0; col < p.steps * kStageInputs; col += kStageInputs, at.advance()) {
      PhaseBarrier& filled = at.barriers.filled[at.stage];
      at.barriers.emptied[at.stage].wait(at.parity ^ 1);
      filled.expect((p.token_rows + 2 * p.half_rows) * kBoxBytes);
      filled.arrive();
      const uint32_t halves = at.address() + kTokenBytes;
      if (p.cluster == 1) {
        copy_box(halves, p.weight, col, at.row, once, filled);
        copy_box(halves + kHalfBytes, p.weight, col, at.row + p.out.cols, once, filled);
      } else {
        copy_box_to_pair(halves + at.rank * kHalfBytes, p.weight, col,
                         at.row + at.rank * p.out.cols, filled);
      }
      copy_box(at.address(), p.tokens, col, at.token, CachePolicy::normal(), filled);
    }
  }
}

/// A thread's sums: four for each 8 weight rows, two in one token and two in the token 8 further.
using Sums = float[kHalfRows];

/// Tells the copiers of the cluster that this warp is done with a stage.
__device__ __forceinline__ void release(const Walk& at, int stage) {
  const int lane = threadIdx.x % kWarpSize;
  if (lane >= at.p.cluster) return;
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; "
      "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(
          at.barriers.emptied[stage].address()),
      "r"(lane)
      : "memory");
}

template <class T>
__device__ __forceinline__ void sum_tile(Walk& at, int group, Sums& sums) {
#pragma unroll
  for (float& sum : sums) sum = 0;
  pin(sums);
  int before = 0;
#pragma unroll 1
  for (int step = 0; step < at.p.steps; ++step, at.advance()) {
    at.barriers.filled[at.stage].wait(at.parity);
    const uint64_t tokens = describe_swizzled(at.address() + group * kGroupTokens * kBoxBytes);
    const uint64_t weights = describe_swizzled(at.address() + kTokenBytes);
    begin_wgmma();
#pragma unroll
    for (int offset = 0; offset < kBoxBytes >> 4; offset += 2) {
      FOVEAL_WGMMA(256, 128, "%128, %129, 1, 1, 1, 0, 0", "l"(tokens + offset),
                   "l"(weights + offset))
    }
    commit_wgmma();
    wait_for_wgmma<1>();
    if (step > 0) release(at, before);
    before = at.stage;
  }
  wait_for_wgmma<0>();
  release(at, before);
  pin(sums);
}

/// Among four neighbouring lanes, lane i gets word i of each.
__device__ __forceinline__ void transpose_words(uint32_t (&words)[4], int lane) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if (low & bit) continue;
      const bool upper = lane & bit;
      const uint32_t got = __shfl_xor_sync(kAllLanes, upper ? words[low] : words[low + bit], bit);
      words[low + bit] = upper ? words[low + bit] : got;
      words[low] = upper ? got : words[low];
    }
  }
}

template <class T>
__device__ __forceinline__ void write_tile(const Walk& at, int warp, const Sums& sums) {
  const Params& p = at.p;
  const int lane = threadIdx.x % kWarpSize;
  const int end = min(at.row + p.half_rows, p.out.cols);
  const auto value = [&](int i) {
    const float x = sums[i];
    const float y = x * (p.gate.linear + p.gate.cubic * x * x);
    return __fdividef(x, 1 + __expf(-y)) * sums[i + kHalfRows / 2];
  };
#pragma unroll
  for (int col = 0; col < kHalfRows; col += 4 * kPackWidth) {
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      Pack<T, kPackWidth> pack = Pack<T, kPackWidth>::of(
          [&](int i) { return value(col / 2 + i / 2 * 4 + 2 * lower + i % 2); });
      transpose_words(pack.words, lane);
      const int token = at.token + 16 * warp + 8 * lower + lane / 4;
      const int output = at.row + col + lane % 4 * kPackWidth;
      if (token < p.out.rows && output < end) {
        packs_of<T, kPackWidth>(p.out, token)[output / kPackWidth] = pack;
      }
    }
  }
}

template <class T>
__device__ __forceinline__ void multiply_tiles(Walk at, int warp) {
  const int group = warp / kGroupWarps;
  Sums sums;
  while (at.open_tile()) {
    if (at.token + group * kGroupTokens < at.p.out.rows) {
      sum_tile<T>(at, group, sums);
      write_tile<T>(at, warp, sums);
      continue;
    }
#pragma unroll 1
    for (int step = 0; step < at.p.steps; ++step, at.advance()) {
      at.barriers.filled[at.stage].wait(at.parity);
      release(at, at.stage);
    }
  }
}

template <class T>
__device__ __forceinline__ void run_block(const Params& p) {
  extern __shared__ char memory[];
  __shared__ Barriers barriers;
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  if (threadIdx.x < kStages) {
    barriers.filled[threadIdx.x].start(1);
    barriers.emptied[threadIdx.x].start(p.cluster * (kThreads / kWarpSize - kGroupWarps));
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  sync_cluster();
  let_next_start();

  const Walk start{p, barriers,
                   (shared_address(memory) + kSwizzleBytes - 1) & ~(kSwizzleBytes - 1U)};
  if (warp < kGroupWarps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    wait_for_inputs();  // The other warps wait for these.
    if (threadIdx.x == 0) copy_tiles(start);
    __syncwarp();
    sync_cluster();  // No block may leave while the other can still reach its memory.
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    multiply_tiles<T>(start, warp - kGroupWarps);
    sync_cluster();
  }
}

#endif

template <class T>
__global__ void __launch_bounds__(kThreads, 1) gated_gemm(const __grid_constant__ Params p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  run_block<T>(p);
#else
  __trap();
#endif
}

auto kernel_for(DType dtype) {
  return dtype == DType::kFloat16 ? gated_gemm<half> : gated_gemm<nv_bfloat16>;
}

bool can_run(const Context& context, const Epilogue& epilogue, Matrix in, Matrix out) {
  const Activation activation = epilogue.activation;
  return context.hopper() && epilogue.gated && !epilogue.bias.data &&
         (activation == Activation::kSilu || activation == Activation::kGeluTanh) &&
         out.dtype == in.dtype && holds_packs(in) && holds_packs(out);
}

/// Cuts the product into tiles. False if they would leave so much of the card idle that cuBLASLt,
/// which has tiles of many shapes, is faster.
bool plan_tiles(int processors, Params& p) {
  constexpr double kLeastUse = 0.94;
  constexpr int kLeastStreamedRows = 64;
  const int down = ceil_div(p.out.rows, kTileTokens);
  p.cluster = std::min(down, 2);
  p.tiles_down = ceil_div(down, p.cluster);
  p.token_rows = std::min(kTileTokens, round_up(p.out.rows, 8));
  p.half_rows = kHalfRows;
  if (down == 1) {
    // Reading the weight takes longer than multiplying, so tiles narrow to share it out evenly.
    const int turns = ceil_div(p.out.cols, processors * kHalfRows);
    p.half_rows = round_up(ceil_div(p.out.cols, processors * turns), 8);
  }
  p.tiles_across = ceil_div(p.out.cols, p.half_rows);
  if (down == 1) return p.half_rows >= kLeastStreamedRows;
  const int turns = ceil_div(p.tiles_down * p.tiles_across, processors / p.cluster);
  return 1.0 * p.out.rows * p.out.cols >= kLeastUse * turns * processors * kTileTokens * kHalfRows;
}

}  // namespace

void prepare_gated_gemm(Context& context) {
  if (context.hopper()) context.prepare(kernel_for(context.dtype()), kSharedBytes);
}

bool try_gated_gemm(const Context& context, Matrix weight, const Epilogue& epilogue, Matrix in,
                    Matrix out) {
  const int processors = context.properties().multiProcessorCount;
  Params p{.out = out, .steps = ceil_div(in.cols, kStageInputs)};
  if (!can_run(context, epilogue, in, out) || !plan_tiles(processors, p)) return false;
  p.tokens = map_boxes(in, p.token_rows);
  p.weight = map_boxes(weight, p.half_rows);
  p.gate = epilogue.activation == Activation::kSilu ? Gate{1, 0} : Gate{1.59576912f, 0.07135481f};
  const int clusters = std::min(processors / p.cluster, p.tiles_down * p.tiles_across);
  context.launch(kernel_for(in.dtype),
                 {.grid = dim3(clusters * p.cluster),
                  .block = kThreads,
                  .shared_bytes = kSharedBytes,
                  .cluster = static_cast<unsigned>(p.cluster)},
                 p);
  return true;
}

}  // namespace foveal::cuda
