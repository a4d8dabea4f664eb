// Persistent, warp-specialized flash attention over pages, after FlashAttention-3 (Shah et al.,
// 2024): out = softmax(Q Kᵀ) V, after stage.cu. Chosen on sm_90 for prefill and vision segments.
//
// One block stays on each SM and takes query tiles in turn. Its producer warpgroup fills rings of
// tiles (layout.h) in shared memory: one warp each for the plans, queries, keys and values.
// Pages come by TMA, or if FP8, by cp.async. Two consumer warpgroups own 64 rows of each tile, and
// visit its keys a step at a time. Each computes one step's softmax while wgmma sums the values of
// the step before, even if that belongs to the tile before.
//
// With narrow heads the softmax outlasts the wgmmas, and two consumers leave the tensor cores idle.
// The "tall" variant has four, each with too few registers to overlap its own work.
//
// A head of 512 has too many sums for one warpgroup, and a page that fills a third of shared
// memory. So two consumers compute the same 64 rows' scores, and each sums half of the channels.
// The next keys arrive while they sum values, and the next values while they compute scores.

#include "backends/cuda/attention/dispatch.cuh"
#include "backends/cuda/attention/fp8_cache.cuh"
#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/attention/query_tile.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/shared_ring.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "backends/cuda/ptx/wgmma.cuh"
#endif

namespace foveal::cuda {
namespace {

constexpr int kGroupThreads = 128;
constexpr int kGroupRows = 64;

/// Outputs have `kChannels` channels, which may be fewer than the width.
template <int kHeadWidth, bool kIsTall, int kChannels = kHeadWidth>
struct Shape {
  static constexpr int kWidth = kHeadWidth;
  static constexpr bool kTall = kIsTall;
  static constexpr int kParts = kWidth > kMaxWarpChannels ? 2 : 1;  // Consumers that share rows.
  [[maybe_unused]] static constexpr int kSums = kChannels / kParts / 2;  // In each thread.
  static constexpr int kGroups = kTall ? 4 : 2;                          // Consumer warpgroups.
  static constexpr int kThreads = kGroupThreads * (kGroups + 1);
  static constexpr int kRows = kGroupRows * kGroups / kParts;
  static constexpr int kStepPages = kWidth <= 128 && !kTall ? 2 : 1;
  static constexpr int kStepKeys = kStepPages * kBlockTokens;

  using Plan = TilePlan<kRows>;
  using PlanRing = SharedRing<Plan, 3>;
  using QueryRing = SharedRing<std::byte[tile_bytes(kWidth, kRows)], (kWidth <= 128 ? 2 : 1)>;
  using StepRing =
      SharedRing<std::byte[tile_bytes(kWidth, kStepKeys)], (kWidth <= 80 ? 4 : 2 / kParts)>;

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
constexpr int kNoMoreTiles = -1;  // As a plan's last page.

/// The block's item in a round. Each sequence's tiles come longest first, so dealing the first
/// rounds back and forth over the blocks evens out the work. Later ones go to whichever block asks
/// next.
__device__ __forceinline__ int take_item(const FlashParams& p, int items, int round) {
  constexpr int kDealtRounds = 4;
  const int dealt = kDealtRounds * gridDim.x;
  if (round < kDealtRounds || items <= dealt) {
    return round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  }
  wait_for_inputs();
  int taken = 0;
  // Each block asks once in vain, and the last to do so sets the counter back.
  if (threadIdx.x == 0) taken = atomicInc(p.taken, items - dealt + gridDim.x - 1);
  return dealt + __shfl_sync(kAllLanes, taken, 0);
}

template <class S>
__device__ __forceinline__ void plan_tiles(const FlashParams& p, typename S::Shared& shared) {
  const int items = p.pieces * p.heads.key_value;
  typename S::PlanRing::Cursor plans(shared.plans);
#pragma unroll 1
  for (int round = 0;; ++round) {
    plans.wait_until_free();
    const int item = take_item(p, items, round);
    if (item >= items) break;
    const QueryTile<S::kRows> tile(p, item);
    if (tile.empty()) continue;
    tile.template write_plan<kWarpSize>(plans.stage());
    plans.publish_from_warp();
  }
  if (threadIdx.x == 0) plans.stage().keys = {.last_page = kNoMoreTiles};
  plans.publish_from_warp();
}

/// Visits the plans of this block's tiles, as a whole warp.
template <class S, class Visit>
__device__ __forceinline__ void for_each_plan(typename S::Shared& shared, Visit visit) {
  wait_for_inputs();
#pragma unroll 1
  for (typename S::PlanRing::Cursor plans(shared.plans);; plans.release()) {
    plans.wait_until_filled();
    if (plans.stage().keys.last_page == kNoMoreTiles) return;
    visit(plans.stage());
  }
}

template <class S>
__device__ __forceinline__ void load_queries(const FlashParams& p, typename S::Shared& shared) {
  typename S::QueryRing::Cursor queries(shared.queries);
  for_each_plan<S>(shared, [&](const typename S::Plan& plan) {
    queries.wait_until_free();
    plan.template copy_queries<S::kWidth>(p, queries.address(), kWarpSize);
    wait_for_copies<0>();
    queries.publish_stores();
  });
}

/// Calls `fill(ring, sources)` on the first kLanes lanes for each step, with the keys or the values
/// of its pages, once the ring has a stage free.
template <class S, int kLanes, class Fill>
__device__ __forceinline__ void for_each_step(const FlashParams& p, typename S::Shared& shared,
                                              bool values, Fill fill) {
  typename S::StepRing::Cursor ring(values ? shared.values : shared.keys);
  const int offset = values ? p.cache.tile_bytes(S::kWidth) : 0;
  for_each_plan<S>(shared, [&](const typename S::Plan& plan) {
    if (threadIdx.x % kWarpSize >= kLanes) return;
    const int last_page = plan.keys.last_page;
#pragma unroll 1
    for (int page = plan.keys.first_page; page <= last_page; page += S::kStepPages) {
      // A step that runs past the last page repeats it: any finite values do under the mask.
      const std::byte* sources[S::kStepPages];
#pragma unroll
      for (int i = 0; i < S::kStepPages; ++i) {
        sources[i] = plan.page_keys(p, min(page + i, last_page)) + offset;
      }
      ring.wait_until_free();
      fill(ring, sources);
    }
  });
}

/// The producer warp of the keys, or of the values. One lane starts TMA; dequantizing takes all.
template <class T, class S>
__device__ __forceinline__ void load_pages(const FlashParams& p, typename S::Shared& shared,
                                           bool values) {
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
    if (p.cache.fp8) return for_each_step<S, kWarpSize>(p, shared, values, dequantize_pages);
  }
  for_each_step<S, 1>(p, shared, values,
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

  __device__ int first_key() const { return page * kBlockTokens; }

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

/// Two consumers start their wgmmas in turn, so that one's softmax falls in the other's GEMMs.
__device__ __forceinline__ void wait_for_turn(int group) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(2 * kGroupThreads) : "memory");
}

__device__ __forceinline__ void pass_turn(int group) {
  asm volatile("bar.arrive %0, %1;" ::"r"(2 - group), "n"(2 * kGroupThreads) : "memory");
}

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
  float sums[S::kSums] = {};

  const int group = first_row / kGroupRows;
  if (!at.open_tile()) return;
  if (group == 1) pass_turn(group);
  start_scores<T, kWidth>(scores, at.queries.address() + group_offset, at.keys.address());
  wait_for_wgmma<0>(scores);
  at.keys.release();
  at.plans.stage().weigh(p.rule, at.by_all, first_row, at.first_key(), softmax, scores);
  at.next_step();
  pack_weights<T>(weights, scores);

#pragma unroll 1
  for (;;) {
    const bool new_tile = at.page > at.last_page;
    if (new_tile && !at.open_next_tile()) break;
    values.wait_until_filled();
    pin(sums);
    pin(weights);
    wait_for_turn(group);
    start_scores<T, kWidth>(scores, at.queries.address() + group_offset, at.keys.address());
    start_values<T, kWidth>(sums, weights, values.address());
    pass_turn(group);

    const RunningSoftmax before = softmax;
    if (new_tile) softmax = {};
    wait_for_wgmma<1>(scores);
    at.keys.release();
    at.plans.stage().weigh(p.rule, at.by_all, first_row, at.first_key(), softmax, scores);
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
      for (int i = 0; i < S::kSums; ++i) sums[i] = 0;
    } else {
      softmax.rescale(sums);
    }
  }

  if (group == 0) wait_for_turn(group);
  values.wait_until_filled();
  pin(sums);
  pin(weights);
  start_values<T, kWidth>(sums, weights, values.address());
  wait_for_wgmma<0>(sums);
  summing.stage().template store<T>(p, first_row, sums, softmax);
}

/// A consumer warp of the tall variant or of the widest heads. It runs one GEMM at a time, which
/// needs fewer registers.
template <class T, class S>
__device__ __forceinline__ void attend_in_turn(const FlashParams& p, typename S::Shared& shared,
                                               int first_row, int first_channel) {
  constexpr int kWidth = S::kWidth;
  const int channel_offset = tile_offset(kWidth, 0, first_channel / kChunkChannels);
  const int group_offset = tile_bytes(kWidth, first_row / kGroupRows * kGroupRows);
  Walk<S> at{typename S::PlanRing::Cursor(shared.plans),
             typename S::QueryRing::Cursor(shared.queries),
             typename S::StepRing::Cursor(shared.keys)};
  typename S::StepRing::Cursor values(shared.values);
  while (at.open_tile()) {
    RunningSoftmax softmax;
    float sums[S::kSums] = {};
#pragma unroll 1
    for (bool first = true; at.page <= at.last_page; first = false) {
      float scores[S::kStepKeys / 2] = {};  // Zeroed to free the last step's registers.
      uint32_t weights[S::kStepKeys / 4];
      pin(scores);
      start_scores<T, kWidth>(scores, at.queries.address() + group_offset, at.keys.address());
      values.wait_until_filled();
      wait_for_wgmma<0>(scores);
      at.keys.release();
      at.plans.stage().mask(p.rule, at.by_all, first_row, at.first_key(), scores);
      constexpr bool kHasRegisters = S::kSums <= 36;  // To keep the scores beside their weights.
      if (!kHasRegisters || first || !softmax.try_weigh<T>(scores, p.rule, weights)) {
        softmax.weigh(scores, p.rule);
        softmax.rescale(sums);
        pack_weights<T>(weights, scores);
      }
      pin(sums);
      pin(weights);
      start_values<T, kWidth>(sums, weights, values.address() + channel_offset);
      at.next_step();
      wait_for_wgmma<0>(sums);
      values.release();
    }
    at.queries.release();
    at.plans.stage().template store<T>(p, first_row, sums, softmax, first_channel);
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
    if (warp == 0) shared.plans.start(1, kReaders + kGroupWarps - 1);
    if (warp == 1) shared.queries.start(kWarpSize, kReaders);
    if (warp == 2) shared.keys.start(p.cache.fp8 ? kWarpSize : 1, kReaders);
    if (warp == 3) shared.values.start(p.cache.fp8 ? kWarpSize : 1, kReaders);
  }
  __syncthreads();
  let_next_start();  // The producers wait for inputs, and the consumers for the producers.

  if (warp < kGroupWarps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kLoadRegisters<S>));
    if (warp == 0) {
      plan_tiles<S>(p, shared);
    } else if (warp == 1) {
      load_queries<S>(p, shared);
    } else {
      load_pages<T, S>(p, shared, warp == 3);
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kComputeRegisters<S>));
    if constexpr (S::kTall) {
      attend_in_turn<T, S>(p, shared, 16 * (warp - kGroupWarps), 0);
    } else if constexpr (S::kParts > 1) {
      attend_in_turn<T, S>(p, shared, 16 * (warp % kGroupWarps),
                           (warp / kGroupWarps - 1) * kMaxWarpChannels);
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

FlashKernel tall_flash_kernel(DType dtype, const HeadShape& heads) {
  return choose_instance(dtype, heads.width, [&]<class T, int kWidth>(Instance<T, kWidth>) {
    if constexpr (kWidth == 80) {
      if (heads.size <= 72) return kernel_of<T, Shape<kWidth, true, 72>>();
    }
    if constexpr (kWidth <= kMaxTallWidth) {
      return kernel_of<T, Shape<kWidth, true>>();
    } else {
      return FlashKernel{};
    }
  });
}

}  // namespace foveal::cuda
