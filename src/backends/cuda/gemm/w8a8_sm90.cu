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

constexpr int kWgmmaInputs = 32;

/// Starts sums = tokens × weightsᵀ over kWgmmaInputs, or with kAdd, sums += that.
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

/// One consumer warp's sums of a tile.
template <class Shape>
class TileSums {
 public:
  float sums[Shape::kHalfRows] = {};

  __device__ TileSums(const Params& p, int warp, bool gathered)
      : p_(p), group_(warp / kGroupWarps), place_(warp * 16 + lane() / 4), gathered_(gathered) {}

  __device__ __forceinline__ void add_all(Stage& stage) {
    if constexpr (Shape::kRows > 128) {
      add_by_halves(stage);
    } else {
      constexpr int kOverlapped = Shape::kDepth == 1 ? 4 : 1;
      int left = ceil_div(p_.steps, Shape::kDepth);
#pragma unroll 1
      for (; left >= kOverlapped; left -= kOverlapped) add_overlapped<kOverlapped>(stage);
#pragma unroll 1
      for (; kOverlapped > 1 && left > 0; --left) add_overlapped<1>(stage);
    }
  }

 private:
  /// The scales of one step, for a thread's two tokens and the tile's weight rows.
  struct Scales {
    float tokens[2];
    float runs[Shape::kRuns];
  };

  __device__ __forceinline__ Scales read_scales(const Stage& stage, int step) const {
    const auto read = [&](int at, int index) {
      float scale;
      asm volatile("ld.shared.f32 %0, [%1];"
                   : "=f"(scale)
                   : "r"(stage.address() + at + index * 4)
                   : "memory");
      return scale;
    };
    const int upper = step * p_.tile_tokens() + place_;
    Scales scales{{read(p_.token_scales_at, upper), read(p_.token_scales_at, upper + 8)}};
#pragma unroll
    for (int run = 0; run < Shape::kRuns; ++run) {
      scales.runs[run] = read(p_.weight_scales_at, step * Shape::kRuns + run);
    }
    return scales;
  }

  /// Adds partial sums to the sums from `first` on.
  template <int kCount>
  __device__ __forceinline__ void add(float (&partial)[kCount], const Scales& scales, int first) {
    pin(partial);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float run = scales.runs[(first + i) / 4 * 8 / Shape::kRunRows];
      sums[first + i] = fmaf(__fmul_rn(scales.tokens[i / 2 % 2], run), partial[i], sums[first + i]);
    }
    pin(sums);  // The adds come before the next wgmma, which reuses their registers.
  }

  __device__ __forceinline__ void wait_for(const Stage& stage) const {
    stage.wait_until_filled();
    if (gathered_) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  /// Starts the wgmmas of a stage's steps, on the weight rows from `first_row` on. The steps take
  /// turns, since each wgmma must wait for the one before it in its own step.
  template <int kSteps, int kCount>
  __device__ __forceinline__ void start_steps(float (&partials)[kSteps][kCount], const Stage& stage,
                                              int first_row) const {
    begin_wgmma();
#pragma unroll
    for (int i = 0; i < kSteps * kScaleBlock / kWgmmaInputs; ++i) {
      const int step = i % kSteps;
      const int inputs = i / kSteps * kWgmmaInputs;
      const uint64_t tokens =
          stage.describe(step * p_.token_bytes + group_ * kW8a8GroupTokens * kScaleBlock);
      const uint64_t weights =
          stage.describe(p_.weights_at + (step * Shape::kRows + first_row) * kScaleBlock);
      inputs == 0 ? start_wgmma<false>(partials[step], tokens, weights)
                  : start_wgmma<true>(partials[step], tokens + inputs / 16, weights + inputs / 16);
    }
    commit_wgmma();
  }

  /// A wide tile has registers for the partial sums of only one half. So the warpgroups take turns:
  /// one adds while the tensor cores work for the other. All else is done while wgmmas run.
  __device__ __forceinline__ void add_by_halves(Stage& stage) {
    float partial[1][Shape::kHalfRows / 2];
    wait_for(stage);
    Scales next = read_scales(stage, 0);
#pragma unroll 1
    for (int left = p_.steps - 1; left >= 0; --left) {
      const Scales scales = next;
      start_steps(partial, stage, 0);
      wait_for_wgmma<0>();
      add(partial[0], scales, 0);
      start_steps(partial, stage, Shape::kHalfRows);
      const Stage done = stage;
      stage.advance(p_);
      if (left > 0) {
        wait_for(stage);
        next = read_scales(stage, 0);
      }
      wait_for_wgmma<0>();
      done.release(p_);
      add(partial[0], scales, Shape::kHalfRows / 2);
    }
  }

  /// A narrower tile has registers for two stages, so the next one's wgmmas start before the last
  /// one's are added. The compiler allows that only in straight code, here of kStages stages.
  template <int kStages>
  __device__ __forceinline__ void add_overlapped(Stage& stage) {
    constexpr int kDepth = Shape::kDepth;
    float partials[2][kDepth][Shape::kHalfRows];
    Stage last = stage;
#pragma unroll
    for (int i = 0; i <= kStages; ++i) {
      if (i < kStages) {
        wait_for(stage);
        start_steps(partials[i % 2], stage, 0);
      }
      if (i > 0) {
        Scales scales[kDepth];
#pragma unroll
        for (int step = 0; step < kDepth; ++step) scales[step] = read_scales(last, step);
        i < kStages ? wait_for_wgmma<1>() : wait_for_wgmma<0>();
#pragma unroll
        for (int step = 0; step < kDepth; ++step) add(partials[(i - 1) % 2][step], scales[step], 0);
        last.release(p_);
      }
      last = stage;
      if (i < kStages) stage.advance(p_);
    }
  }

  const Params& p_;
  int group_;
  int place_;  // Of the thread's upper token in the tile.
  bool gathered_;
};

template <class Shape>
__device__ __forceinline__ void consume(Walk<Shape> at, Stage stage, int warp, bool gathered) {
  const Params& p = at.p;
  // The warpgroups swap places after each tile. Where tiles have tokens for only one of them, it
  // thus writes its output while the other already multiplies.
  for (; at.open_tile(); warp ^= p.groups == 2 ? kGroupWarps : 0) {
    // The shuffle tells the compiler that lanes agree, or it would not let wgmmas overlap.
    const int count = __shfl_sync(kAllLanes, at.tile.count, 0);
    if (count <= warp / kGroupWarps * kW8a8GroupTokens) {
#pragma unroll 1
      for (int step = 0; step < p.steps; step += Shape::kDepth, stage.advance(p)) {
        stage.wait_until_filled();
        stage.release(p);
      }
      continue;
    }
    OutputRows rows;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int place = warp * 16 + 8 * i + lane() / 4;
      rows[i] = place < count ? row_at(p.grouping, at.tile, place) : -1;
    }
    TileSums<Shape> tile(p, warp, gathered);
    tile.add_all(stage);
    if (warp * 16 < count) write_tile(at, rows, tile.sums);
  }
}

template <class Shape>
__device__ __forceinline__ void run_block(const Params& p) {
  extern __shared__ char memory[];
  __shared__ StageBarriers barriers[kMaxStages];
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  const bool gathered = Shape::kHalfRows == kScaleBlock && p.grouping.tiles;
  if (threadIdx.x < p.stages) {
    barriers[threadIdx.x].filled.start(kWarpSize + (gathered ? p.groups * kWarpSize : 1));
    barriers[threadIdx.x].emptied.start(p.cluster * p.groups * kGroupWarps);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  if (threadIdx.x == kWarpSize) prefetch_tensor_map(p.weight_map);
  if (threadIdx.x == 2 * kWarpSize && !gathered) prefetch_tensor_map(p.token_map);
  p.cluster == 1 ? __syncthreads() : sync_cluster();
  if (p.grouping.fresh) wait_for_inputs();
  let_next_start();

  const uint32_t ring = (shared_address(memory) + kSwizzleBytes - 1) & ~(kSwizzleBytes - 1U);
  const Stage first(p, barriers, ring);
  if (warp < kGroupWarps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    const Walk<Shape> start(p);
    if (warp == 0) {
      produce_weights(start, first);
    } else if (warp <= p.groups) {
      wait_for_inputs();  // The consumers wait through the ring.
      if (gathered) {
        gather_tokens(start, first, warp - 1);
      } else if (threadIdx.x == kWarpSize) {
        produce_tokens(start, first);
      }
    }
    __syncwarp();
    if (p.cluster > 1) sync_cluster();  // No block may leave while the other can reach its memory.
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(Walk<Shape>(p), first, warp - kGroupWarps, gathered);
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
  const int token_rows = std::min(tiling.tokens(), most_rows);
  Params p{gemm};
  if (!gemm.grouping.tiles) {
    const RoundedRows& in = gemm.rounded_in;
    // TMA is several times slower out of bounds, so the last box reads on into the spare rows.
    p.token_map = map_of_bytes(in.values, round_up(in.rows, token_rows), in.cols, token_rows);
  }
  p.weight_map = map_of_bytes(gemm.weights.values, gemm.weights.rows, gemm.weights.cols,
                              tiling.half_rows * (gated || tiling.cluster > 1 ? 1 : 2));
  p.groups = tiling.groups;
  p.cluster = tiling.cluster;
  p.steps = gemm.weights.cols / kScaleBlock;
  p.tiles_down = ceil_div(gemm.tile_count(tiling.tokens()), tiling.cluster);
  p.tiles_across = ceil_div(gemm.out.cols, tiling.half_rows * (gated ? 1 : 2));
  // wgmma reads 64 tokens however few there are. The weights lie behind them, so that is in bounds.
  p.token_rows = token_rows;
  p.token_bytes = round_up(token_rows * kScaleBlock, kSwizzleBytes);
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
