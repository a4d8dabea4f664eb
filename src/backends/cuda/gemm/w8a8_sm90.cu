// Persistent, warp-specialized GEMM of FP8 weights and FP8 activations for sm_90, dense or grouped
// (grouped.h). Chosen for every W8A8 Linear and MoE layer that the GEMV does not take; choose.cc
// also picks the tile.
//
// A tile is 64 or 128 tokens by 32 to 256 weight rows. Producer warps fill a ring of stages
// (w8a8_ring.cuh), and each consumer warpgroup multiplies 64 tokens by wgmma. Hopper's FP8 tensor
// cores add with about 14 bits, so they sum only one step of 128 inputs. That partial sum is then
// multiplied by the scales of its token and its weights, and added to a float32 register.
//
// No tile splits K, so the bits of a result depend neither on the tile nor on the other rows.

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "backends/cuda/gemm/w8a8_epilogue.cuh"
#include "backends/cuda/runtime/tensor_map.h"

namespace foveal::cuda {
namespace w8a8 {
namespace {

constexpr int kGroupThreads = kGroupWarps * kWarpSize;

/// It leaves room on an SM for the small kernel that runs between two GEMMs.
constexpr int kRingBytes = 206 << 10;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// Starts sums = tokens × weightsᵀ over 32 inputs, or with kAdd, sums += that.
template <bool kAdd, int kSums>
__device__ __forceinline__ void start_wgmma(float (&sums)[kSums], uint64_t tokens,
                                            uint64_t weights) {
#define FOVEAL_FP8(columns, count, operands)                                         \
  if constexpr (kSums == (count)) {                                                  \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns                        \
                 "k32.f32.e4m3.e4m3 {" FOVEAL_NAMES_##count "}, " operands ", 1, 1;" \
                 : FOVEAL_SUMS_##count(0)                                            \
                 : "l"(tokens), "l"(weights), "n"(int{kAdd}));                       \
  }
  FOVEAL_FP8(32, 16, "%16, %17, %18")
  FOVEAL_FP8(48, 24, "%24, %25, %26")
  FOVEAL_FP8(64, 32, "%32, %33, %34")
  FOVEAL_FP8(96, 48, "%48, %49, %50")
  FOVEAL_FP8(128, 64, "%64, %65, %66")
#undef FOVEAL_FP8
}

template <int kSums>
__device__ __forceinline__ void start_step(float (&sums)[kSums], uint32_t tokens_at,
                                           uint32_t weights_at) {
  const uint64_t tokens = describe_swizzled(tokens_at);
  const uint64_t weights = describe_swizzled(weights_at);
  start_wgmma<false>(sums, tokens, weights);
#pragma unroll
  for (int offset = 2; offset < kScaleBlock >> 4; offset += 2) {
    start_wgmma<true>(sums, tokens + offset, weights + offset);
  }
  commit_wgmma();
}

__device__ __forceinline__ float read_scale(uint32_t address) {
  float scale;
  asm volatile("ld.shared.f32 %0, [%1];" : "=f"(scale) : "r"(address) : "memory");
  return scale;
}

/// The scales of one step, for a thread's two tokens and the weight rows of one wgmma.
template <class Shape, int kRows>
struct StepScales {
  static constexpr int kRuns = kRows / Shape::kRunRows;
  float tokens[2];
  float runs[kRuns];

  __device__ __forceinline__ void read(const Walk<Shape>& at, int place, int step, int first_run) {
    const Params& p = at.p;
    const uint32_t upper = at.address() + p.token_scales_at + (step * p.tile_tokens() + place) * 4;
    const uint32_t first =
        at.address() + p.weight_scales_at + (step * Shape::kRuns + first_run) * 4;
    tokens[0] = read_scale(upper);
    tokens[1] = read_scale(upper + 8 * 4);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) runs[run] = read_scale(first + run * 4);
  }

  __device__ __forceinline__ void add(float* sums, float (&partial)[kRows / 2]) const {
    pin(partial);
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) {
      const float scale = __fmul_rn(tokens[i / 2 % 2], runs[i / 4 * 8 / Shape::kRunRows]);
      sums[i] = fmaf(scale, partial[i], sums[i]);
    }
  }
};

/// Adds a stage of a tile whose halves are a wgmma each. They share the partial sums' registers,
/// and the other warpgroup uses the tensor cores while this one adds.
template <class Shape>
__device__ __forceinline__ void add_by_halves(const Walk<Shape>& at, uint32_t tokens, int place,
                                              float (&sums)[Shape::kHalfRows]) {
  constexpr int kRows = Shape::kHalfRows;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float partial[kRows / 2];
    StepScales<Shape, kRows> scales;
    begin_wgmma();
    start_step(partial, tokens, at.address() + at.p.weights_at + half * kRows * kScaleBlock);
    scales.read(at, place, 0, half * Shape::kRuns / 2);
    wait_for_wgmma<0>();
    if (half == 1) at.release();
    scales.add(sums + half * kRows / 2, partial);
    pin(sums);  // The adds come before the next wgmma, or the registers could not be shared.
  }
}

/// Adds a stage of a narrower tile. All its steps start at once.
template <class Shape>
__device__ __forceinline__ void add_by_steps(const Walk<Shape>& at, uint32_t tokens, int place,
                                             float (&sums)[Shape::kHalfRows]) {
  constexpr int kDepth = Shape::kDepth;
  float partials[kDepth][Shape::kHalfRows];
  StepScales<Shape, Shape::kRows> scales[kDepth];
  begin_wgmma();
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
    start_step(partials[i], tokens + i * at.p.token_bytes,
               at.address() + at.p.weights_at + i * Shape::kRows * kScaleBlock);
  }
#pragma unroll
  for (int i = 0; i < kDepth; ++i) scales[i].read(at, place, i, 0);
  if constexpr (kDepth > 1) {
    wait_for_wgmma<kDepth / 2>();
#pragma unroll
    for (int i = 0; i < kDepth / 2; ++i) scales[i].add(sums, partials[i]);
    pin(sums);
  }
  wait_for_wgmma<0>();
  at.release();
#pragma unroll
  for (int i = kDepth / 2; i < kDepth; ++i) scales[i].add(sums, partials[i]);
}

template <class Shape>
__device__ __forceinline__ void consume(Walk<Shape> at, int warp) {
  const Params& p = at.p;
  const int top = warp / kGroupWarps * kW8a8GroupTokens;
  const int place = warp * 16 + lane() / 4;  // Of the thread's upper token in the tile.
  const bool gathered = Shape::kHalfRows == kScaleBlock && p.grouping.tiles;
  while (at.open_tile()) {
    // The shuffle tells the compiler that lanes agree, or it would not let wgmmas overlap.
    if (__shfl_sync(kAllLanes, at.tile.count, 0) <= top) {
#pragma unroll 1
      for (int step = 0; step < p.steps; step += Shape::kDepth, at.advance()) {
        at.wait_until_filled();
        at.release();
      }
      continue;
    }
    OutputRows rows;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      rows[i] = place + 8 * i < at.tile.count ? row_at(p.grouping, at.tile, place + 8 * i) : -1;
    }
    float sums[Shape::kHalfRows] = {};
#pragma unroll 1
    for (int step = 0; step < p.steps; step += Shape::kDepth, at.advance()) {
      at.wait_until_filled();
      if (gathered) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      const uint32_t tokens = at.address() + top * kScaleBlock;
      if constexpr (Shape::kRows > 128) {
        add_by_halves(at, tokens, place, sums);
      } else {
        add_by_steps(at, tokens, place, sums);
      }
    }
    // A warp whose 16 tokens are all past the tile's end has nothing to write.
    if (warp * 16 < at.tile.count) write_tile(at, rows, sums);
  }
}

template <class Shape>
__device__ __forceinline__ void run_block(const Params& p) {
  extern __shared__ char memory[];
  __shared__ Barriers barriers;
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  const bool gathered = Shape::kHalfRows == kScaleBlock && p.grouping.tiles;
  if (threadIdx.x < p.stages) {
    barriers.filled[threadIdx.x].start(kWarpSize + (gathered ? p.groups * kWarpSize : 1));
    barriers.emptied[threadIdx.x].start(p.cluster * p.groups * kGroupWarps);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  if (threadIdx.x == kWarpSize) prefetch_tensor_map(p.weight_map);
  if (threadIdx.x == 2 * kWarpSize && !gathered) prefetch_tensor_map(p.token_map);
  p.cluster == 1 ? __syncthreads() : sync_cluster();
  if (p.grouping.fresh) wait_for_inputs();
  let_next_start();

  const uint32_t ring = (shared_address(memory) + kSwizzleBytes - 1) & ~(kSwizzleBytes - 1U);
  constexpr bool kNeedsRegisters = Shape::kRows > 128;
  if (warp < kGroupWarps) {
    if constexpr (kNeedsRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    const Walk<Shape> start(p, barriers, ring);
    if (warp == 0) {
      produce_weights(start);
    } else if (warp <= p.groups) {
      wait_for_inputs();  // The consumers wait through the ring.
      if (gathered) {
        gather_tokens(start, warp - 1);
      } else if (threadIdx.x == kWarpSize) {
        produce_tokens(start);
      }
    }
    __syncwarp();
    if (p.cluster > 1) sync_cluster();  // No block may leave while the other can reach its memory.
  } else {
    if constexpr (kNeedsRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(Walk<Shape>(p, barriers, ring), warp - kGroupWarps);
    if (p.cluster > 1) sync_cluster();
  }
}

#endif

template <class Shape>
__global__ void __launch_bounds__(3 * kGroupThreads, 1)
    w8a8_kernel(const __grid_constant__ Params p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  run_block<Shape>(p);
#else
  __trap();
#endif
}

struct Kernel {
  void (*function)(Params);
  int half_rows;
  bool general;
  int depth;
};

template <class Shape>
constexpr Kernel kernel_of() {
  return {w8a8_kernel<Shape>, Shape::kHalfRows, Shape::kGeneral, Shape::kDepth};
}

template <size_t... kIndex>
auto list_kernels(std::index_sequence<kIndex...>) {
  return std::array{kernel_of<TileShape<kW8a8HalfRows[kIndex]>>()...,
                    kernel_of<TileShape<32, true>>()};
}

auto all_kernels() { return list_kernels(std::make_index_sequence<kW8a8HalfRows.size()>()); }

Kernel kernel_for(const W8a8Tiling& tiling) {
  for (const Kernel& kernel : all_kernels()) {
    if (kernel.half_rows == tiling.half_rows && kernel.general == tiling.general) return kernel;
  }
  throw std::logic_error("no W8A8 kernel has this tile");
}

CUtensorMap map_of_bytes(const void* bytes, int rows, int cols, int box_rows) {
  return make_tensor_map({const_cast<void*>(bytes), DType::kFloat16, rows, cols / 2, cols / 2},
                         box_rows);
}

Params plan(const W8a8Tiling& tiling, int depth, const W8a8Gemm& gemm) {
  const bool gated = gemm.epilogue.gated;
  const int most_rows = gemm.grouping.tiles ? gemm.grouping.most_rows : gemm.out.rows;
  const int token_rows = std::min(tiling.tokens(), round_up(most_rows, 8));
  Params p{gemm};
  if (!gemm.grouping.tiles) {
    const RoundedRows& in = gemm.rounded_in;
    p.token_map = map_of_bytes(in.values, in.rows, in.cols, token_rows);
  }
  p.weight_map = map_of_bytes(gemm.weights.values, gemm.weights.rows, gemm.weights.cols,
                              tiling.half_rows * (gated || tiling.cluster > 1 ? 1 : 2));
  p.groups = tiling.groups;
  p.cluster = tiling.cluster;
  p.steps = gemm.weights.cols / kScaleBlock;
  p.tiles_down = ceil_div(gemm.tile_count(tiling.tokens()), tiling.cluster);
  p.tiles_across = ceil_div(gemm.out.cols, tiling.half_rows * (gated ? 1 : 2));
  // wgmma reads 64 tokens however few there are. The weights lie behind them, so that is in bounds.
  p.token_bytes = token_rows * kScaleBlock;
  p.weights_at = depth * p.token_bytes;
  p.token_scales_at = p.weights_at + depth * 2 * tiling.half_rows * kScaleBlock;
  p.weight_scales_at = p.token_scales_at + depth * tiling.tokens() * sizeof(float);
  p.stage_bytes = round_up<int>(p.weight_scales_at + kWarpSize * sizeof(float), kSwizzleBytes);
  p.stages = std::min(kRingBytes / p.stage_bytes, kMaxStages);
  return p;
}

}  // namespace
}  // namespace w8a8

void prepare_w8a8(Context& context) {
  for (const w8a8::Kernel& kernel : w8a8::all_kernels()) {
    context.prepare(kernel.function, w8a8::kRingBytes + kSwizzleBytes);
  }
}

void run_w8a8(const Context& context, const W8a8Tiling& tiling, const W8a8Gemm& gemm) {
  const w8a8::Kernel kernel = w8a8::kernel_for(tiling);
  const w8a8::Params p = w8a8::plan(tiling, kernel.depth, gemm);
  const int clusters =
      std::min(context.properties().multiProcessorCount / p.cluster, p.tiles_down * p.tiles_across);
  context.launch(kernel.function,
                 {.grid = dim3(clusters * p.cluster),
                  .block = dim3((1 + p.groups) * w8a8::kGroupThreads),
                  .shared_bytes = w8a8::kRingBytes + kSwizzleBytes,
                  .cluster = static_cast<unsigned>(p.cluster)},
                 p);
}

}  // namespace foveal::cuda
