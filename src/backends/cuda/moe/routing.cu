// Top-k, sorting and combine: the kernels around an MoE layer's grouped GEMMs. They run unless the
// GEMV takes the layer (gemm/choose.cc). routing.h has the order of rows.

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/moe/choice.cuh"
#include "backends/cuda/moe/routing.h"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

constexpr int kTopKWarps = 4;
constexpr int kSortingThreads = 1024;
constexpr int kFewTokens = kSortingThreads / kWarpSize;
constexpr int kCombineThreads = 64;
static_assert(kMaxRoutedExperts < kSortingThreads);

__device__ void choose(const Routing& p, int token, int* groups) {
  const RouterLogits& logits = p.logits;
  if (token >= logits.tokens()) return;
  const Choice own = with_ranking(logits, token, [](auto ranking) { return ranking.choose(); });
  const int lane = threadIdx.x % kWarpSize;
  const int first = token * logits.choices();
  if (lane < logits.active) {
    groups[first + lane] = own.expert;
    p.weights[first + lane] = own.weight;
  }
  if (lane == 0 && logits.has_shared()) {
    groups[first + logits.active] = logits.routed;
    p.weights[first + logits.active] = own.shared_weight;
  }
}

/// Writes the experts and routing weights of each token, a warp to a token. Only above kFewTokens.
__global__ void __launch_bounds__(kTopKWarps* kWarpSize)
    top_k_kernel(const __grid_constant__ Routing p) {
  let_next_start();
  wait_for_inputs();
  choose(p, blockIdx.x * kTopKWarps + threadIdx.x / kWarpSize, p.groups);
}

/// The sums of `value` over the threads of the block before this one, and over all.
struct Prefix {
  int2 before;
  int2 total;
};

__device__ Prefix sum_over_threads(int2 value) {
  __shared__ int2 of_warp[kSortingThreads / kWarpSize];
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned warp = threadIdx.x / kWarpSize;
  int2 sum = value;
#pragma unroll
  for (unsigned distance = 1; distance < kWarpSize; distance *= 2) {
    const int2 other{__shfl_up_sync(kAllLanes, sum.x, distance),
                     __shfl_up_sync(kAllLanes, sum.y, distance)};
    if (lane >= distance) sum = {sum.x + other.x, sum.y + other.y};
  }
  if (lane == kWarpSize - 1) of_warp[warp] = sum;
  __syncthreads();
  const auto over_warps = [&](unsigned count) {
    const int2 term = lane < count ? of_warp[lane] : int2{};
    return make_int2(__reduce_add_sync(kAllLanes, term.x), __reduce_add_sync(kAllLanes, term.y));
  };
  const int2 earlier = over_warps(warp);
  return {{earlier.x + sum.x - value.x, earlier.y + sum.y - value.y}, over_warps(kWarpSize)};
}

/// Calls `visit(row, group)` for this thread's share of the rows, with several loads in flight.
template <class Visit>
__device__ void for_each_row(const int* groups, int rows, Visit visit) {
  constexpr int kBatch = 8;
#pragma unroll 1
  for (int first = threadIdx.x; first < rows; first += kBatch * kSortingThreads) {
    int batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int row = first + i * kSortingThreads;
      batch[i] = row < rows ? groups[row] : -1;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (batch[i] >= 0) visit(first + i * kSortingThreads, batch[i]);
    }
  }
}

/// Writes the rows and the tiles of the Routing. Thread g writes the tiles of group g.
__device__ void sort_rows(const Routing& p, const int* groups, int* counters) {
  const int rows = p.logits.tokens() * p.logits.choices();
  const int group = threadIdx.x;
  for_each_row(groups, rows, [&](int, int of_row) { atomicAdd(&counters[of_row], 1); });
  __syncthreads();

  const int count = counters[group];
  const int tiles = ceil_div(count, p.tile_rows);
  const auto [before, total] = sum_over_threads({count, tiles});
  counters[group] = before.x;
#pragma unroll 1
  for (int i = 0; i < tiles; ++i) {
    const int done = i * p.tile_rows;
    p.tiles[before.y + i] = {group, before.x + done, min(p.tile_rows, count - done)};
  }
#pragma unroll 1
  for (int i = total.y + threadIdx.x; i < p.tile_count; i += kSortingThreads) p.tiles[i] = {};
  __syncthreads();

  for_each_row(groups, rows,
               [&](int row, int of_row) { p.rows[atomicAdd(&counters[of_row], 1)] = row; });
}

/// One block sorts the rows by expert (a counting sort, with a counter for each expert in shared
/// memory) and cuts each group into row tiles. Up to kFewTokens, it first does the top-k itself.
__global__ void __launch_bounds__(kSortingThreads)
    sorting_kernel(const __grid_constant__ Routing p) {
  __shared__ int counters[kSortingThreads];
  __shared__ int few_groups[kFewTokens * (kMaxActiveExperts + 1)];
  counters[threadIdx.x] = 0;
  wait_for_inputs();
  // If it started any sooner, the GEMM's blocks would crowd onto the first SMs to fall free.
  let_next_start();
  const bool few = p.logits.tokens() <= kFewTokens;
  if (few) choose(p, threadIdx.x / kWarpSize, few_groups);
  __syncthreads();
  if (p.logits.tokens() > 1) return sort_rows(p, few ? few_groups : p.groups, counters);
  // One token's choices are all different, so each is a tile.
  const int row = threadIdx.x;
  if (row < p.logits.choices()) {
    p.tiles[row] = {few_groups[row], row, 1};
    p.rows[row] = row;
  }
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
  context.prepare(top_k_kernel);
  context.prepare(sorting_kernel);
  context.prepare(combine_kernel_for(context.dtype()));
}

void run_routing(const Context& context, const Routing& routing) {
  if (routing.logits.tokens() > kFewTokens) {
    context.launch(top_k_kernel,
                   {.grid = dim3(ceil_div(routing.logits.tokens(), kTopKWarps)),
                    .block = kTopKWarps * kWarpSize},
                   routing);
  }
  context.launch(sorting_kernel, {.grid = 1, .block = kSortingThreads}, routing);
}

void run_moe_combine(const Context& context, const MoeCombine& combine) {
  const dim3 grid(ceil_div(combine.out.cols, kCombineThreads * kPackWidth), combine.out.rows);
  context.launch(combine_kernel_for(context.dtype()), {.grid = grid, .block = kCombineThreads},
                 CombineParams{combine, holds_packs(combine.out)});
}

}  // namespace foveal::cuda
