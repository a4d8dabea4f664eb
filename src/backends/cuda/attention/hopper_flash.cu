// Attention over pages for sm_90a, after FlashAttention-3 (Shah et al., 2024).
//
// One block stays on each multiprocessor and takes query tiles in turn. Its first warpgroup only
// loads: one warp the queries, another the keys and values, each into a ring in shared memory.
// Every other warpgroup owns 64 rows of the tile. It computes one step's softmax while the tensor
// cores sum the values of the step before, and the warpgroups take turns to start their products,
// so that one's softmax also runs beside another's products.

#include <cstdlib>

#include "backends/cuda/attention/dispatch.cuh"
#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/attention/query_tile.cuh"
#include "backends/cuda/attention/shared_ring.cuh"
#include "backends/cuda/dependent_launch.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "backends/cuda/attention/wgmma.cuh"
#endif

namespace foveal::cuda {
namespace {

constexpr int kGroupThreads = 128;
constexpr int kGroupRows = 64;

template <int kHeadWidth, int kComputeGroups = 2>
struct Plan {
  static constexpr int kWidth = kHeadWidth;
  static constexpr int kGroups = kComputeGroups;  // Warpgroups that compute.
  static constexpr int kThreads = kGroupThreads * (kGroups + 1);
  static constexpr int kRows = kGroupRows * kGroups;
  static constexpr int kStepPages = kWidth <= 128 ? 2 : 1;
  static constexpr int kStepKeys = kStepPages * kBlockTokens;
  static constexpr int kLoadRegisters = kGroups == 2 ? 40 : 32;
  static constexpr int kComputeRegisters = kGroups == 2 ? 232 : 160;

  using Tile = QueryTile<kWidth, kRows>;
  using QueryRing = SharedRing<(kWidth <= 128 ? 2 : 1), tile_bytes(kWidth, kRows)>;
  using StepRing = SharedRing<(kWidth <= 80 ? 4 : 2), tile_bytes(kWidth, kStepKeys)>;

  struct Shared {
    QueryRing queries;
    StepRing keys;
    StepRing values;
  };

  struct Cursors {
    typename QueryRing::Cursor queries;
    typename StepRing::Cursor keys;
    typename StepRing::Cursor values;
  };
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// Visits this block's tiles. Tiles come longest first, so dealing them back and forth over the
/// blocks evens out the work.
template <class P, class Visit>
__device__ __forceinline__ void for_each_tile(const FlashParams& p, Visit visit) {
  const int items = p.pieces * p.heads.key_value;
  for (int round = 0;; ++round) {
    const int item = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    if (item >= items) return;
    const typename P::Tile tile(p, item);
    if (!tile.empty()) visit(tile);
  }
}

template <class P>
__device__ __forceinline__ void load_queries(const FlashParams& p, typename P::QueryRing& stages) {
  typename P::QueryRing::Cursor ring(stages);
  for_each_tile<P>(p, [&](const typename P::Tile& tile) {
    tile.copy_queries(p, ring.wait_until_free(), 0, 1);
    commit_copies();
    wait_for_copies<0>();
    ring.publish_stores();
  });
}

/// One thread loads keys and another values, each as far ahead as its ring allows.
template <class P>
__device__ __forceinline__ void load_pages(const FlashParams& p, typename P::StepRing& stages,
                                           int offset) {
  typename P::StepRing::Cursor ring(stages);
  for_each_tile<P>(p, [&](const typename P::Tile& tile) {
    const KeyRange range(p, tile);
#pragma unroll 1
    for (int page = range.first_page; page <= range.last_page; page += P::kStepPages) {
      // A step that runs past the last page repeats it: any finite values do under the mask.
      const std::byte* sources[P::kStepPages];
#pragma unroll
      for (int i = 0; i < P::kStepPages; ++i) {
        sources[i] = tile.keys(p, min(page + i, range.last_page)) + offset;
      }
      ring.wait_until_free();
      ring.publish_copies(sources);
    }
  });
}

/// Lets the warpgroups start their products in rotation, by named barriers 1 to kGroups.
template <int kGroups>
class Turns {
 public:
  __device__ explicit Turns(int group) : own_(1 + group), next_(1 + (group + 1) % kGroups) {
    if (group == kGroups - 1) pass();
  }

  __device__ void take() const {
    asm volatile("bar.sync %0, %1;" ::"r"(own_), "n"(2 * kGroupThreads) : "memory");
  }

  __device__ void pass() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(next_), "n"(2 * kGroupThreads) : "memory");
  }

 private:
  int own_;
  int next_;
};

template <class T, class P>
__device__ __forceinline__ void attend(const FlashParams& p, const typename P::Tile& tile,
                                       typename P::Cursors& rings, int group,
                                       const Turns<P::kGroups>& turns) {
  constexpr int kWidth = P::kWidth;
  const KeyRange range(p, tile);
  const int first_row = group * kGroupRows + threadIdx.x % kGroupThreads / 32 * 16;
  const int own_row = first_row + threadIdx.x % 32 / 4;
  const Visible visible[2] = {tile.visible(p, own_row), tile.visible(p, own_row + 8)};
  RunningSoftmax softmax;
  float scores[P::kStepKeys / 2];
  uint32_t weights[P::kStepKeys / 4];
  float sums[kWidth / 2] = {};

  const uint32_t queries =
      rings.queries.wait_until_filled() + tile_bytes(kWidth, group * kGroupRows);
  start_scores<T, kWidth>(scores, queries, rings.keys.wait_until_filled());
  wait_for_product<0>(scores);
  rings.keys.release();
  range.weigh(p.rule, range.first_page, visible, softmax, scores);
  pack_weights<T>(weights, scores);

  int page = range.first_page + P::kStepPages;
  if (page <= range.last_page) rings.keys.wait_until_filled();

#pragma unroll 1
  while (page <= range.last_page) {
    const uint32_t keys = rings.keys.address();
    const uint32_t values = rings.values.wait_until_filled();
    pin(sums);
    pin(weights);
    turns.take();
    start_scores<T, kWidth>(scores, queries, keys);
    start_values<T, kWidth>(sums, weights, values);
    turns.pass();

    wait_for_product<1>(scores);
    rings.keys.release();
    range.weigh(p.rule, page, visible, softmax, scores);
    pin(scores);
    // This wait is a loop, which also keeps the assembler from lifting the next above the softmax.
    page += P::kStepPages;
    if (page <= range.last_page) rings.keys.wait_until_filled();

    wait_for_product<0>(sums);
    rings.values.release();
    softmax.rescale(sums);
    pack_weights<T>(weights, scores);
  }
  rings.queries.release();

  pin(sums);
  pin(weights);
  start_values<T, kWidth>(sums, weights, rings.values.wait_until_filled());
  wait_for_product<0>(sums);
  rings.values.release();
  tile.template store<T>(p, first_row, sums, softmax);
}

template <class T, class P>
__device__ __forceinline__ void run_block(const FlashParams& p) {
  extern __shared__ __align__(128) std::byte memory[];
  auto& shared = *reinterpret_cast<typename P::Shared*>(memory);
  if (threadIdx.x == 0) {
    constexpr int kReaders = P::kGroups * kGroupThreads / 32;
    shared.queries.start(32, kReaders);
    shared.keys.start(1, kReaders);
    shared.values.start(1, kReaders);
  }
  __syncthreads();
  let_next_start();
  wait_for_inputs();

  // The shuffle tells the compiler that the whole warp takes one branch.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / 32, 0);
  if (warp < kGroupThreads / 32) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(P::kLoadRegisters));
    if (warp == 0) {
      load_queries<P>(p, shared.queries);
    } else if (warp <= 2 && threadIdx.x % 32 == 0) {
      load_pages<P>(p, warp == 1 ? shared.keys : shared.values,
                    warp == 1 ? 0 : tile_bytes(P::kWidth, kBlockTokens));
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(P::kComputeRegisters));
    const int group = warp / (kGroupThreads / 32) - 1;
    const Turns<P::kGroups> turns(group);
    typename P::Cursors rings{shared.queries, shared.keys, shared.values};
    for_each_tile<P>(
        p, [&](const typename P::Tile& tile) { attend<T, P>(p, tile, rings, group, turns); });
  }
}

#endif

template <class T, class P>
__global__ void __launch_bounds__(P::kThreads, 1) hopper_flash(const FlashParams p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  run_block<T, P>(p);
#else
  __trap();
#endif
}

}  // namespace

FlashKernel hopper_flash_kernel(DType dtype, int width) {
  return choose_instance(dtype, width, []<class T, int kWidth>(Instance<T, kWidth>) {
    if constexpr (kWidth == 64 && !std::is_same_v<T, __half>) {  // TUNE
      using P = Plan<kWidth, 3>;
      if (getenv("TUNE_GROUPS3"))
        return FlashKernel{
            {hopper_flash<T, P>, P::kThreads, sizeof(typename P::Shared)}, P::kRows, true};
    }
    using P = Plan<kWidth>;
    return FlashKernel{
        {hopper_flash<T, P>, P::kThreads, sizeof(typename P::Shared)}, P::kRows, true};
  });
}

}  // namespace foveal::cuda
