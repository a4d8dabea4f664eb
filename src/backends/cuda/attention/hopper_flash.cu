// Persistent, warp-specialized flash attention over pages, after FlashAttention-3 (Shah et al.,
// 2024): out = softmax(Q Kᵀ) V, after stage.cu. Chosen on sm_90 for prefill and vision segments.
//
// One block stays on each SM and takes query tiles in turn. Its producer warpgroup fills rings of
// tiles (layout.h) in shared memory: two warps the plans and queries, one the keys, one the values.
// Pages come by TMA, or if FP8, by cp.async. Two consumer warpgroups own 64 rows of each tile, and
// visit its keys a step at a time. Each computes one step's softmax while wgmma sums the values of
// the step before, even if that belongs to the tile before.
//
// With narrow heads the softmax outlasts the wgmmas, and two consumers leave the tensor cores idle.
// The "tall" variant has four, each with too few registers to overlap its own work.

#include "backends/cuda/attention/dispatch.cuh"
#include "backends/cuda/attention/fp8_cache.cuh"
#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/attention/query_tile.cuh"
#include "backends/cuda/attention/shared_ring.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "backends/cuda/ptx/wgmma.cuh"
#endif

namespace foveal::cuda {
namespace {

constexpr int kGroupThreads = 128;
constexpr int kGroupRows = 64;

template <int kHeadWidth, bool kIsTall>
struct Shape {
  static constexpr int kWidth = kHeadWidth;
  static constexpr bool kTall = kIsTall;
  static constexpr int kGroups = kTall ? 4 : 2;  // Consumer warpgroups.
  static constexpr int kThreads = kGroupThreads * (kGroups + 1);
  static constexpr int kRows = kGroupRows * kGroups;
  static constexpr int kStepPages = kWidth <= 128 && !kTall ? 2 : 1;
  static constexpr int kStepKeys = kStepPages * kBlockTokens;

  using Tile = QueryTile<kWidth, kRows>;
  using PlanRing = SharedRing<TilePlan<kRows>, 4>;
  using QueryRing = SharedRing<std::byte[tile_bytes(kWidth, kRows)], (kWidth <= 128 ? 2 : 1)>;
  using StepRing = SharedRing<std::byte[tile_bytes(kWidth, kStepKeys)], (kWidth <= 80 ? 4 : 2)>;

  struct Shared {
    QueryRing queries;
    StepRing keys;
    StepRing values;
    PlanRing plans;
  };
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <class S>
constexpr int kLoadRegisters = S::kTall ? 32 : 40;
template <class S>
constexpr int kComputeRegisters = S::kTall ? 112 : 232;
constexpr int kQueryLoaders = 2 * kWarpSize;
constexpr int kNoMoreTiles = -1;  // As a plan's last page.

/// Visits this block's tiles. Tiles come longest first, so dealing them back and forth over the
/// blocks evens out the work.
template <class S, class Visit>
__device__ __forceinline__ void for_each_tile(const FlashParams& p, Visit visit) {
  const int items = p.pieces * p.heads.key_value;
  for (int round = 0;; ++round) {
    const int item = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    if (item >= items) return;
    const typename S::Tile tile(p, item);
    if (!tile.empty()) visit(tile);
  }
}

template <class S>
__device__ __forceinline__ void load_queries(const FlashParams& p, typename S::Shared& shared) {
  typename S::PlanRing::Cursor plans(shared.plans);
  typename S::QueryRing::Cursor queries(shared.queries);
  for_each_tile<S>(p, [&](const typename S::Tile& tile) {
    plans.wait_until_free();
    tile.write_plan(plans.stage(), kQueryLoaders);
    plans.publish_stores();
    wait_for_inputs();
    queries.wait_until_free();
    tile.copy_queries(queries.address(), kQueryLoaders);
    wait_for_copies<0>();
    queries.publish_stores();
  });
  plans.wait_until_free();
  if (threadIdx.x == 0) plans.stage().keys = {.last_page = kNoMoreTiles};
  plans.publish_stores();
}

/// Calls `fill(ring, sources)` for each step, with what lies `offset` bytes past the keys of its
/// pages, once the ring has a stage free.
template <class S, class Fill>
__device__ __forceinline__ void for_each_step(const FlashParams& p, typename S::StepRing& stages,
                                              int offset, Fill fill) {
  typename S::StepRing::Cursor ring(stages);
  for_each_tile<S>(p, [&](const typename S::Tile& tile) {
    const KeyRange range = tile.key_range();
    wait_for_inputs();
#pragma unroll 1
    for (int page = range.first_page; page <= range.last_page; page += S::kStepPages) {
      // A step that runs past the last page repeats it: any finite values do under the mask.
      const std::byte* sources[S::kStepPages];
#pragma unroll
      for (int i = 0; i < S::kStepPages; ++i) {
        sources[i] = tile.keys(min(page + i, range.last_page)) + offset;
      }
      ring.wait_until_free();
      fill(ring, sources);
    }
  });
}

/// The producer warp of the keys, or of the values. One lane starts TMA; dequantizing takes all.
template <class T, class S>
__device__ __forceinline__ void load_pages(const FlashParams& p, typename S::StepRing& stages,
                                           int offset) {
  if constexpr (!S::kTall && S::kWidth % kPatchChannels == 0) {
    constexpr int kPageBytes = tile_bytes(S::kWidth, kBlockTokens);
    const auto dequantize_pages = [](auto& ring, const auto& sources) {
#pragma unroll
      for (int i = 0; i < S::kStepPages; ++i) {
        copy_fp8<kPageBytes>(ring.address() + i * kPageBytes, sources[i]);
      }
#pragma unroll 1
      for (int i = 0; i < S::kStepPages; ++i) {
        i + 1 < S::kStepPages ? wait_for_copies<1>() : wait_for_copies<0>();
        dequantize_tile<T, kPageBytes>(ring.stage() + i * kPageBytes);
      }
      ring.publish_stores();
    };
    if (p.cache.fp8) return for_each_step<S>(p, stages, offset, dequantize_pages);
  }
  if (threadIdx.x % kWarpSize != 0) return;
  for_each_step<S>(p, stages, offset,
                   [](auto& ring, const auto& sources) { ring.publish_copies(sources); });
}

/// Tells the compiler that every lane holds the same value.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

/// A consumer warp's place among the block's tiles and their keys.
template <class S>
struct Walk {
  typename S::PlanRing::Cursor plans;
  typename S::QueryRing::Cursor queries;
  typename S::StepRing::Cursor keys;
  int page;
  int last_page;
  Visible by_all;

  /// Returns false if there are no more tiles.
  __device__ __forceinline__ bool open_tile() {
    plans.wait_until_filled();
    const KeyRange range = plans.stage().keys;
    page = uniform(range.first_page);
    last_page = uniform(range.last_page);
    by_all = {uniform(range.by_all.first), uniform(range.by_all.last)};
    if (last_page == kNoMoreTiles) return false;
    queries.wait_until_filled();
    keys.wait_until_filled();
    return true;
  }

  /// Waits for the next step's keys, if this tile has more.
  __device__ __forceinline__ void next_step() {
    page += S::kStepPages;
    if (page <= last_page) keys.wait_until_filled();
  }

  __device__ __forceinline__ bool open_next_tile() {
    queries.release();
    plans.advance();
    return open_tile();
  }
};

/// A consumer warp, which owns 16 rows from `first_row` on.
template <class T, class S>
__device__ __forceinline__ void attend(const FlashParams& p, typename S::Shared& shared,
                                       int first_row) {
  constexpr int kWidth = S::kWidth;
  const int group_offset = tile_bytes(kWidth, first_row / kGroupRows * kGroupRows);
  Walk<S> at{typename S::PlanRing::Cursor(shared.plans),
             typename S::QueryRing::Cursor(shared.queries),
             typename S::StepRing::Cursor(shared.keys)};
  typename S::PlanRing::Cursor summing(shared.plans);  // The tile of `sums`.
  typename S::StepRing::Cursor values(shared.values);
  RunningSoftmax softmax;
  float scores[S::kStepKeys / 2];
  uint32_t weights[S::kStepKeys / 4];
  float sums[kWidth / 2] = {};

  if (!at.open_tile()) return;
  start_scores<T, kWidth>(scores, at.queries.address() + group_offset, at.keys.address());
  wait_for_wgmma<0>(scores);
  at.keys.release();
  at.plans.stage().weigh(p.rule, at.by_all, first_row, at.page, softmax, scores);
  at.next_step();
  pack_weights<T>(weights, scores);

#pragma unroll 1
  for (;;) {
    const bool new_tile = at.page > at.last_page;
    if (new_tile && !at.open_next_tile()) break;
    values.wait_until_filled();
    pin(sums);
    pin(weights);
    start_scores<T, kWidth>(scores, at.queries.address() + group_offset, at.keys.address());
    start_values<T, kWidth>(sums, weights, values.address());

    const RunningSoftmax before = softmax;
    if (new_tile) softmax = {};
    wait_for_wgmma<1>(scores);
    at.keys.release();
    at.plans.stage().weigh(p.rule, at.by_all, first_row, at.page, softmax, scores);
    pin(scores);

    // The wait in `next_step` is a loop, so ptxas cannot move the wgmma wait above the softmax.
    at.next_step();
    wait_for_wgmma<0>(sums);
    values.release();
    pack_weights<T>(weights, scores);
    if (new_tile) {
      summing.stage().template store<T>(p, first_row, sums, before);
      summing.release();
#pragma unroll
      for (int i = 0; i < kWidth / 2; ++i) sums[i] = 0;
    } else {
      softmax.rescale(sums);
    }
  }

  values.wait_until_filled();
  pin(sums);
  pin(weights);
  start_values<T, kWidth>(sums, weights, values.address());
  wait_for_wgmma<0>(sums);
  summing.stage().template store<T>(p, first_row, sums, softmax);
}

/// The tall variant's consumer warp. It runs one GEMM at a time, which needs fewer registers.
template <class T, class S>
__device__ __forceinline__ void attend_in_turn(const FlashParams& p, typename S::Shared& shared,
                                               int first_row) {
  constexpr int kWidth = S::kWidth;
  const int group_offset = tile_bytes(kWidth, first_row / kGroupRows * kGroupRows);
  Walk<S> at{typename S::PlanRing::Cursor(shared.plans),
             typename S::QueryRing::Cursor(shared.queries),
             typename S::StepRing::Cursor(shared.keys)};
  typename S::StepRing::Cursor values(shared.values);
  while (at.open_tile()) {
    RunningSoftmax softmax;
    float sums[kWidth / 2] = {};
#pragma unroll 1
    while (at.page <= at.last_page) {
      float scores[S::kStepKeys / 2] = {};  // Zeroed to free the last step's registers.
      uint32_t weights[S::kStepKeys / 4];
      pin(scores);
      start_scores<T, kWidth>(scores, at.queries.address() + group_offset, at.keys.address());
      values.wait_until_filled();
      wait_for_wgmma<0>(scores);
      at.keys.release();
      at.plans.stage().weigh(p.rule, at.by_all, first_row, at.page, softmax, scores);
      softmax.rescale(sums);
      pack_weights<T>(weights, scores);
      pin(sums);
      pin(weights);
      start_values<T, kWidth>(sums, weights, values.address());
      at.next_step();
      wait_for_wgmma<0>(sums);
      values.release();
    }
    at.queries.release();
    at.plans.stage().template store<T>(p, first_row, sums, softmax);
    at.plans.release();
  }
}

template <class T, class S>
__device__ __forceinline__ void run_block(const FlashParams& p) {
  constexpr int kGroupWarps = kGroupThreads / kWarpSize;
  extern __shared__ __align__(128) std::byte memory[];
  auto& shared = *reinterpret_cast<typename S::Shared*>(memory);
  constexpr int kReaders = S::kGroups * kGroupWarps;
  const int warp = uniform(threadIdx.x / kWarpSize);
  if (threadIdx.x % kWarpSize == 0) {
    if (warp == 0) shared.plans.start(kQueryLoaders, kReaders);
    if (warp == 1) shared.queries.start(kQueryLoaders, kReaders);
    if (warp == 2) shared.keys.start(p.cache.fp8 ? kWarpSize : 1, kReaders);
    if (warp == 3) shared.values.start(p.cache.fp8 ? kWarpSize : 1, kReaders);
  }
  __syncthreads();
  let_next_start();  // The producers wait for inputs, and the consumers for the producers.

  if (warp < kGroupWarps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kLoadRegisters<S>));
    if (warp < kQueryLoaders / kWarpSize) {
      load_queries<S>(p, shared);
    } else {
      load_pages<T, S>(p, warp == 2 ? shared.keys : shared.values,
                       warp == 2 ? 0 : p.cache.tile_bytes(S::kWidth));
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kComputeRegisters<S>));
    if constexpr (S::kTall) {
      attend_in_turn<T, S>(p, shared, 16 * (warp - kGroupWarps));
    } else {
      attend<T, S>(p, shared, 16 * (warp - kGroupWarps));
    }
  }
}

#endif

template <class T, class S>
__global__ void __launch_bounds__(S::kThreads, 1)
    hopper_flash(const __grid_constant__ FlashParams p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  run_block<T, S>(p);
#else
  __trap();
#endif
}

template <class T, class S>
FlashKernel kernel_of() {
  return {{hopper_flash<T, S>, S::kThreads, sizeof(typename S::Shared)}, S::kRows, true};
}

}  // namespace

FlashKernel hopper_flash_kernel(DType dtype, int width) {
  return choose_instance(dtype, width, []<class T, int kWidth>(Instance<T, kWidth>) {
    return kernel_of<T, Shape<kWidth, false>>();
  });
}

FlashKernel tall_flash_kernel(DType dtype, int width) {
  return choose_instance(dtype, width, []<class T, int kWidth>(Instance<T, kWidth>) {
    if constexpr (kWidth <= kMaxTallWidth) {
      return kernel_of<T, Shape<kWidth, true>>();
    } else {
      return FlashKernel{};
    }
  });
}

}  // namespace foveal::cuda
