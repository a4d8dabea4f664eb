// Persistent, warp-specialized GEMM for sm_90: out = activation(x gateᵀ) × (x upᵀ). Unlike
// cuBLASLt, it applies the gate in registers, and launches while the kernel before it runs. Chosen
// for a gated Linear of many tokens, where its tiles keep the SMs busy (choose.cc).
//
// A tile is 128 tokens by up to 128 gate rows and their up rows. One producer thread fills a
// 4-stage ring by TMA; two consumer warpgroups run wgmma on 64 tokens each. Above 128 tokens, a
// cluster of two blocks shares the weight rows: one multicasts the gates, the other the ups. A
// stage holds 64 inputs of the tokens, the gates and the ups, each with the 128-byte swizzle.

#include <algorithm>

#include "backends/cuda/gemm/kernels.h"
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/primitives.cuh"
#include "backends/cuda/ptx/tma.cuh"
#include "backends/cuda/ptx/warpgroup.cuh"
#include "backends/cuda/runtime/tensor_map.h"
#include "base/types.h"

namespace foveal::cuda {
namespace {

constexpr int kGroupTokens = 64;
constexpr int kStageInputs = kBoxBytes / 2;
constexpr int kStages = 4;
constexpr int kGroupWarps = 4;
constexpr int kThreads = (1 + kGatedTileTokens / kGroupTokens) * kGroupWarps * kWarpSize;

constexpr int kTokenBytes = kGatedTileTokens * kBoxBytes;
constexpr int kHalfBytes = kGatedHalfRows * kBoxBytes;
constexpr int kStageBytes = kTokenBytes + 2 * kHalfBytes;
constexpr int kSharedBytes = kStages * kStageBytes + kSwizzleBytes;

struct Params {
  CUtensorMap tokens;
  CUtensorMap weight;
  Matrix out;
  SigmoidGate gate;
  int steps;  // Stages in a tile.
  GatedTiling tiling;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// Tiles are ordered down this many rows of tiles and then across, so that those in flight share
/// their operands in L2.
constexpr int kBandTiles = 16;

struct Barriers {
  Mbarrier filled[kStages];
  Mbarrier emptied[kStages];
};

/// Where a warp is in its block's work.
struct Walk {
  const Params& p;
  Barriers& barriers;
  uint32_t ring;
  int rank = blockIdx.x % p.tiling.cluster;
  int tile = blockIdx.x / p.tiling.cluster;
  int stage = 0;
  int parity = 0;
  int token = 0;
  int row = 0;

  __device__ bool open_tile() {
    const GatedTiling& t = p.tiling;
    if (tile >= t.tiles_down * t.tiles_across) return false;
    const int band = kBandTiles / t.cluster;
    const int top = tile / (band * t.tiles_across) * band;
    const int height = min(band, t.tiles_down - top);
    const int in_band = tile - top * t.tiles_across;
    token = ((top + in_band % height) * t.cluster + rank) * kGatedTileTokens;
    row = in_band / height * t.half_rows;
    tile += gridDim.x / t.cluster;
    return true;
  }

  __device__ uint32_t address() const { return ring + stage * kStageBytes; }

  __device__ void advance() {
    if (++stage < kStages) return;
    stage = 0;
    parity ^= 1;
  }
};

__device__ void produce(Walk at) {
  const Params& p = at.p;
  const CachePolicy once = CachePolicy::read_once();  // Without a cluster, weights are read once.
  while (at.open_tile()) {
#pragma unroll 1
    for (int col = 0; col < p.steps * kStageInputs; col += kStageInputs, at.advance()) {
      Mbarrier& filled = at.barriers.filled[at.stage];
      at.barriers.emptied[at.stage].wait(at.parity ^ 1);
      filled.expect((p.tiling.token_rows + 2 * p.tiling.half_rows) * kBoxBytes);
      filled.arrive();
      const uint32_t halves = at.address() + kTokenBytes;
      if (p.tiling.cluster == 1) {
        tma_load(halves, p.weight, col, at.row, once, filled);
        tma_load(halves + kHalfBytes, p.weight, col, at.row + p.out.cols, once, filled);
      } else {
        tma_multicast(halves + at.rank * kHalfBytes, p.weight, col, at.row + at.rank * p.out.cols,
                      filled);
      }
      tma_load(at.address(), p.tokens, col, at.token, CachePolicy::normal(), filled);
    }
  }
}

/// A thread's sums: four for each 8 weight rows, two in one token and two in the token 8 further.
using Sums = float[kGatedHalfRows];

/// Tells the cluster's producers that this warp is done with a stage.
__device__ __forceinline__ void release(const Walk& at, int stage) {
  const int lane = threadIdx.x % kWarpSize;
  if (lane < at.p.tiling.cluster) arrive_in_block(at.barriers.emptied[stage], lane);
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

template <class T>
__device__ __forceinline__ void write_tile(const Walk& at, int warp, const Sums& sums) {
  const Params& p = at.p;
  const int lane = threadIdx.x % kWarpSize;
  const int end = min(at.row + p.tiling.half_rows, p.out.cols);
  const auto value = [&](int i) { return p.gate(sums[i]) * sums[i + kGatedHalfRows / 2]; };
#pragma unroll
  for (int col = 0; col < kGatedHalfRows; col += 4 * kPackWidth) {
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
__device__ __forceinline__ void consume(Walk at, int warp) {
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
    barriers.emptied[threadIdx.x].start(p.tiling.cluster * (kThreads / kWarpSize - kGroupWarps));
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  sync_cluster();
  let_next_start();

  const Walk start{p, barriers,
                   (shared_address(memory) + kSwizzleBytes - 1) & ~(kSwizzleBytes - 1U)};
  if (warp < kGroupWarps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    wait_for_inputs();  // The consumers wait through the ring.
    if (threadIdx.x == 0) produce(start);
    __syncwarp();
    sync_cluster();  // No block may leave while the other can still reach its memory.
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume<T>(start, warp - kGroupWarps);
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

}  // namespace

GatedTiling plan_gated_tiles(int sms, const Matrix& out) {
  const int down = ceil_div(out.rows, kGatedTileTokens);
  const int cluster = std::min(down, 2);
  int half_rows = kGatedHalfRows;
  if (down == 1) {
    // The GEMM is memory-bound, so tiles narrow until every SM reads as much of the weight.
    const int waves = ceil_div(out.cols, sms * kGatedHalfRows);
    half_rows = round_up(ceil_div(out.cols, sms * waves), 8);
  }
  return {.token_rows = std::min(kGatedTileTokens, round_up(out.rows, 8)),
          .half_rows = half_rows,
          .cluster = cluster,
          .tiles_down = ceil_div(down, cluster),
          .tiles_across = ceil_div(out.cols, half_rows)};
}

void prepare_gated_gemm(Context& context) {
  if (context.hopper()) context.prepare(kernel_for(context.dtype()), kSharedBytes);
}

void run_gated_gemm(const Context& context, const GroupedGemm& gemm) {
  const int sms = context.properties().multiProcessorCount;
  const GatedTiling tiling = plan_gated_tiles(sms, gemm.out);
  const int clusters = std::min(sms / tiling.cluster, tiling.tiles_down * tiling.tiles_across);
  context.launch(kernel_for(gemm.in.dtype),
                 {.grid = dim3(clusters * tiling.cluster),
                  .block = kThreads,
                  .shared_bytes = kSharedBytes,
                  .cluster = static_cast<unsigned>(tiling.cluster)},
                 {.tokens = make_tensor_map(gemm.in, tiling.token_rows),
                  .weight = make_tensor_map(gemm.dense_weight(), tiling.half_rows),
                  .out = gemm.out,
                  .gate = SigmoidGate::of(gemm.epilogue.activation),
                  .steps = ceil_div(gemm.in.cols, kStageInputs),
                  .tiling = tiling});
}

}  // namespace foveal::cuda
