// Flash attention over pages by mma.sync: out = softmax(Q Kᵀ) V, after stage.cu. Chosen for prefill
// and vision segments where the sm_90 kernels cannot run.
//
// A block of four warps takes one query tile; each warp owns one or two strips of 16 rows and
// visits every page. Shared memory holds the queries, one page of keys and one of values, as tiles
// (layout.h). Values arrive while scores are computed, and the next keys while values are summed.
//
// With heads of 512, two warps compute the same rows' scores and each sums half of the channels. A
// step is then half a page, so that shared memory stays under the 99 KB of the smallest GPUs.

#include "backends/cuda/attention/dispatch.cuh"
#include "backends/cuda/attention/fp8_cache.cuh"
#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/attention/query_tile.cuh"
#include "backends/cuda/attention/warp_gemms.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarpSize * kWarps;

/// Two strips halve the reads of shared memory, but the widest sums leave no registers for that.
template <int kWidth>
constexpr int kStrips = kWidth <= 128 ? 2 : 1;

/// The warps that share each row, and the steps in a page.
template <int kWidth>
constexpr int kParts = kWidth > kMaxWarpChannels ? 2 : 1;

template <int kWidth>
constexpr int kRows = 16 * kStrips<kWidth> * kWarps / kParts<kWidth>;

template <int kWidth>
constexpr int kStepKeys = kBlockTokens / kParts<kWidth>;

/// A step's keys or values in shared memory. Each warp dequantizes a quarter, if they are FP8.
template <class T, int kWidth>
struct PageTile {
  static constexpr int kBytes = tile_bytes(kWidth, kStepKeys<kWidth>);
  static constexpr int kWarpBytes = kBytes / kWarps;
  static constexpr bool kMayBeFp8 = kWidth % kPatchChannels == 0;

  std::byte* memory;
  bool fp8;

  __device__ uint32_t address() const { return shared_address(memory); }

  __device__ __forceinline__ void start_copy(const std::byte* from) const {
    if (kMayBeFp8 && fp8) {
      const int own = threadIdx.x / kWarpSize * kWarpBytes;
      return copy_fp8<kWarpBytes>(address() + own, from + own / 2);
    }
    constexpr int kStride = kThreads * kChunkBytes;
    static_assert(kBytes % kStride == 0);
    const int own = threadIdx.x * kChunkBytes;
#pragma unroll
    for (int at = 0; at < kBytes; at += kStride) copy_async(address() + own + at, from + own + at);
    commit_copies();
  }

  /// The whole block calls it.
  __device__ __forceinline__ void finish_copy() const {
    wait_for_copies<0>();
    if constexpr (kMayBeFp8) {
      if (fp8) dequantize_tile<T, kWarpBytes>(memory + threadIdx.x / kWarpSize * kWarpBytes);
    }
    __syncthreads();
  }
};

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) flash(const __grid_constant__ FlashParams p) {
  constexpr int kStepBytes = PageTile<T, kWidth>::kBytes;
  constexpr int kSteps = kParts<kWidth>;
  constexpr int kWarpStrips = kStrips<kWidth>;
  extern __shared__ __align__(128) std::byte shared[];
  __shared__ TilePlan<kRows<kWidth>> plan;
  const PageTile<T, kWidth> keys{shared, p.cache.fp8};
  const PageTile<T, kWidth> values{shared + kStepBytes, p.cache.fp8};
  const uint32_t queries = values.address() + kStepBytes;
  const int first_row = threadIdx.x / kWarpSize / kParts<kWidth> * 16 * kWarpStrips;
  const int first_channel = threadIdx.x / kWarpSize % kParts<kWidth> * kMaxWarpChannels;

  let_next_start();
  wait_for_inputs();
  const QueryTile<kRows<kWidth>> tile(p, blockIdx.x);
  if (tile.empty()) return;
  tile.template write_plan<kThreads>(plan);
  __syncthreads();
  const KeyRange range = plan.keys;
  const int last_step = (range.last_page + 1) * kSteps - 1;
  const auto keys_of = [&](unsigned step) {
    return plan.page_keys(p, step / kSteps) + step % kSteps * (p.cache.tile_bytes(kWidth) / kSteps);
  };
  const std::byte* source = keys_of(range.first_page * kSteps);
  plan.template copy_queries<kWidth>(p, queries, kThreads);
  keys.start_copy(source);

  RunningSoftmax softmax[kWarpStrips];
  float sums[kWarpStrips][kWidth / kParts<kWidth> / 2] = {};

  for (int step = range.first_page * kSteps; step <= last_step; ++step) {
    keys.finish_copy();
    values.start_copy(source + p.cache.tile_bytes(kWidth));
    source = keys_of(min(step + 1, last_step));
    float scores[kWarpStrips][kStepKeys<kWidth> / 2] = {};
    add_scores<T, kWidth>(scores, queries + tile_bytes(kWidth, first_row), keys.address());

    values.finish_copy();
    if (step < last_step) keys.start_copy(source);
    uint32_t weights[kWarpStrips][kStepKeys<kWidth> / 4];
#pragma unroll
    for (int strip = 0; strip < kWarpStrips; ++strip) {
      plan.weigh(p.rule, range.by_all, first_row + 16 * strip, step * kStepKeys<kWidth>,
                 softmax[strip], scores[strip]);
      softmax[strip].rescale(sums[strip]);
      pack_weights<T>(weights[strip], scores[strip]);
    }
    add_values<T, kWidth>(
        sums, weights, values.address() + tile_offset(kWidth, 0, first_channel / kChunkChannels));
  }

#pragma unroll
  for (int strip = 0; strip < kWarpStrips; ++strip) {
    plan.template store<T>(p, first_row + 16 * strip, sums[strip], softmax[strip], first_channel);
  }
}

}  // namespace

FlashKernel flash_kernel(DType dtype, int width) {
  return choose_instance(dtype, width, []<class T, int kWidth>(Instance<T, kWidth>) {
    constexpr size_t kBytes = tile_bytes(kWidth, kRows<kWidth> + 2 * kStepKeys<kWidth>);
    return FlashKernel{{flash<T, kWidth>, kThreads, kBytes}, kRows<kWidth>, false};
  });
}

}  // namespace foveal::cuda
