// Routing and combine: the kernels around an MoE layer's grouped GEMMs. They run unless the
// GEMV takes the layer (gemm/choose.cc). routing.h has the order of rows.

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/moe/choice.cuh"
#include "backends/cuda/moe/routing.h"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

constexpr int kRoutingWarps = 8;
constexpr int kRoutingThreads = kRoutingWarps * kWarpSize;
constexpr int kCombineThreads = 64;

/// Lists the rows of a token, which one warp takes, under their groups.
__device__ void list_rows(const Routing& p, int token, int* counters, int counter_stride) {
  const RouterLogits& logits = p.logits;
  const Choice own = with_ranking(logits, token, [](auto ranking) { return ranking.choose(); });
  const int lane = threadIdx.x % kWarpSize;
  const int first = token * logits.choices();
  if (lane < logits.active) {
    const int place = atomicAdd(&counters[own.expert * counter_stride], 1);
    p.rows[own.expert * logits.tokens() + place] = first + lane;
    p.weights[first + lane] = own.weight;
  }
  if (lane == 0 && logits.has_shared()) {
    p.rows[logits.routed * logits.tokens() + token] = first + logits.active;
    p.weights[first + logits.active] = own.shared_weight;
  }
}

/// The sums of `value` over the threads of the block before this one, and over all.
struct Prefix {
  int before;
  int total;
};

__device__ Prefix sum_over_threads(int value) {
  __shared__ int of_warp[kRoutingWarps];
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned warp = threadIdx.x / kWarpSize;
  int sum = value;
#pragma unroll
  for (unsigned distance = 1; distance < kWarpSize; distance *= 2) {
    const int other = __shfl_up_sync(kAllLanes, sum, distance);
    if (lane >= distance) sum += other;
  }
  if (lane == kWarpSize - 1) of_warp[warp] = sum;
  __syncthreads();
  const auto over_warps = [&](unsigned count) {
    return static_cast<int>(__reduce_add_sync(kAllLanes, lane < count ? of_warp[lane] : 0));
  };
  return {over_warps(warp) + sum - value, over_warps(kRoutingWarps)};
}

/// Cuts each group into row tiles, and sets its counter back to zero.
__device__ void list_tiles(const Routing& p, int* counters, int counter_stride) {
  constexpr int kOwn = kMaxRoutedExperts / kRoutingThreads;
  const int tokens = p.logits.tokens();
  const auto tile = [&](int group, int count, int index) {
    const int done = index * p.tile_rows;
    return RowTile{group, group * tokens + done, min(p.tile_rows, count - done)};
  };
  int counts[kOwn];
  int tiles = 0;
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const int group = threadIdx.x * kOwn + i;
    counts[i] = group < p.logits.routed ? atomicExch(&counters[group * counter_stride], 0) : 0;
  }
#pragma unroll
  for (const int count : counts) tiles += ceil_div(count, p.tile_rows);
  auto [next, routed_tiles] = sum_over_threads(tiles);
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
#pragma unroll 1
    for (int index = 0; index * p.tile_rows < counts[i]; ++index) {
      p.tiles[next++] = tile(threadIdx.x * kOwn + i, counts[i], index);
    }
  }
  const int shared_rows = p.logits.has_shared() ? tokens : 0;
#pragma unroll 1
  for (int index = threadIdx.x; routed_tiles + index < p.tile_count; index += kRoutingThreads) {
    p.tiles[routed_tiles + index] =
        index * p.tile_rows < shared_rows ? tile(p.logits.routed, shared_rows, index) : RowTile{};
  }
}

/// A warp chooses one token's experts. The block that ends last then lists the tiles. If there is
/// only one, it counts in shared memory.
__global__ void __launch_bounds__(kRoutingThreads)
    routing_kernel(const __grid_constant__ Routing p) {
  __shared__ int own_counters[kMaxRoutedExperts];
  const bool alone = gridDim.x == 1;
  int* counters = alone ? own_counters : p.counters;
  const int stride = alone ? 1 : kRoutingCounterStride;
  for (int i = threadIdx.x; i < kMaxRoutedExperts; i += kRoutingThreads) own_counters[i] = 0;
  __syncthreads();
  wait_for_inputs();
  // If it started any sooner, the GEMM's blocks would crowd onto the first SMs to fall free.
  let_next_start();
  const int token = blockIdx.x * kRoutingWarps + threadIdx.x / kWarpSize;
  if (token < p.logits.tokens()) list_rows(p, token, counters, stride);
  // A warp has used what its atomics returned, so they are done when it reaches this barrier.
  __syncthreads();
  if (!alone) {
    auto* ended = reinterpret_cast<unsigned*>(counters + kMaxRoutedExperts * stride);
    const bool last = threadIdx.x == 0 && atomicInc(ended, gridDim.x - 1) == gridDim.x - 1;
    if (!__syncthreads_or(last)) return;
  }
  list_tiles(p, counters, stride);
}

struct CombineParams : MoeCombine {
  bool packed;
};

// out = Σ routing weight × result over a token's rows, which are consecutive. Grid y counts tokens,
// and a thread makes one pack of the output. One batch of loads covers the usual top-k.
template <class T>
__global__ void __launch_bounds__(kCombineThreads)
    combine_kernel(const __grid_constant__ CombineParams p) {
  constexpr int kBatch = 9;
  let_next_start();
  wait_for_inputs();
  const int token = blockIdx.y;
  const int pack = blockIdx.x * kCombineThreads + threadIdx.x;
  if (pack * kPackWidth >= p.out.cols) return;

  float sums[kPackWidth] = {};
#pragma unroll 1
  for (int first = 0; first < p.choices; first += kBatch) {
    Pack<T, kPackWidth> results[kBatch];
    float weights[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int row = token * p.choices + min(first + i, p.choices - 1);
      results[i] = packs_of<T, kPackWidth>(p.results, row)[pack];
      weights[i] = first + i < p.choices ? p.weights[row] : 0;
    }
#pragma unroll
    for (int i = 0; i < kBatch * kPackWidth; ++i) {
      sums[i % kPackWidth] += weights[i / kPackWidth] * results[i / kPackWidth][i % kPackWidth];
    }
  }
  if (p.packed) {
    packs_of<T, kPackWidth>(p.out, token)[pack] =
        Pack<T, kPackWidth>::of([&](int i) { return sums[i]; });
    return;
  }
#pragma unroll
  for (int i = 0; i < kPackWidth; ++i) {
    const int col = pack * kPackWidth + i;
    if (col < p.out.cols) store(p.out, token, col, sums[i]);
  }
}

auto combine_kernel_for(DType dtype) {
  return dtype == DType::kFloat16 ? combine_kernel<half> : combine_kernel<nv_bfloat16>;
}

}  // namespace

void prepare_routing(Context& context) {
  context.prepare(routing_kernel);
  context.prepare(combine_kernel_for(context.dtype()));
}

void run_routing(const Context& context, const Routing& routing) {
  const dim3 grid(ceil_div(routing.logits.tokens(), kRoutingWarps));
  context.launch(routing_kernel, {.grid = grid, .block = kRoutingThreads}, routing);
}

void run_moe_combine(const Context& context, const MoeCombine& combine) {
  const dim3 grid(ceil_div(combine.out.cols, kCombineThreads * kPackWidth), combine.out.rows);
  context.launch(combine_kernel_for(context.dtype()), {.grid = grid, .block = kCombineThreads},
                 CombineParams{combine, holds_packs(combine.out)});
}

}  // namespace foveal::cuda
