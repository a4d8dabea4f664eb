#pragma once

// How the blocks of the decode kernel share a batch. Each derives its part from the lengths on the
// device, so one captured launch serves contexts of any length.
//
// A sequence's pages are cut into splits. A cluster of blocks takes one split for one set of query
// heads, and deals its pages in rounds, one to each block. Grid x counts the blocks of a cluster
// and then the sets of heads; grid y counts the splits of the batch.

#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/attention/sequence.cuh"
#include "backends/cuda/attention/softmax.cuh"

namespace foveal::cuda {

inline constexpr int kMergeBatch = 16;  // Splits that are read at once.
inline constexpr int kUnsplitRounds = 3;

/// One block's part of the batch.
struct DecodeWork {
  int sequence;     // Also its row.
  int first_split;  // The sequence's splits, in grid y.
  int splits;
  int rank;        // In the cluster.
  int busy_ranks;  // Those that have pages.
  int table_start;
  int first_page;  // An entry of the page table. The block's next is a cluster further.
  int pages;
  Visible visible;  // The new token is the last.
  int cached_end;   // The cache holds the tokens before this index.
  int kv_head;
  int first_head;  // Query heads.
  int rows;
  int successor;  // The sequence of the block that is likely to take this one's place, or -1.
};

/// Divides by the size of a cluster, rounding up.
__device__ __forceinline__ int per_rank(const DecodeParams& p, int count) {
  return (count + p.cluster - 1) >> (__ffs(p.cluster) - 1);
}

__device__ __forceinline__ int visible_pages(const DecodeParams& p, int context) {
  const int index = context - 1;
  return context > 0 ? index / kBlockTokens - window_start(p.rule, index) / kBlockTokens + 1 : 0;
}

/// How many splits, of at least `min_rounds` rounds, a sequence gets. Merging them costs about as
/// much as two more rounds, and grows with the splits, so short sequences get few.
__device__ __forceinline__ int split_count(int rounds, int min_rounds) {
  constexpr int kEnoughRounds = 4;  // For a split to be worth its place in a long merge.
  if (rounds <= kUnsplitRounds) return min(rounds, 1);
  return ceil_div(rounds, max(min_rounds, min(kEnoughRounds, ceil_div(rounds, kMergeBatch))));
}

/// The tokens that a sequence of the launch sees; none past the last sequence.
__device__ __forceinline__ int context_of(const DecodeParams& p, int s) {
  const Sequences& all = p.sequences;
  const bool by_row = p.row_sequences != nullptr;
  return s < all.count ? (by_row ? all.last_visible : all.context_lengths)[s] + by_row : 0;
}

__device__ __forceinline__ int table_of(const DecodeParams& p, int s) {
  const Sequences& all = p.sequences;
  s = min(s, all.count - 1);
  return all.table_starts[(p.row_sequences != nullptr ? p.row_sequences[s] : s) * all.groups];
}

/// Fills in the sequence and its splits, or returns false if the batch needs no such block. While a
/// GEMM streams its weights, each dependent read takes microseconds, so the lanes read the lengths
/// of many sequences at once.
__device__ __forceinline__ bool find_split(const DecodeParams& p, DecodeWork& work) {
  constexpr int kLaneSequences = 8;
  const Sequences& all = p.sequences;
  const int lane = threadIdx.x % kWarpSize;
  const auto rounds_of = [&](int context) { return per_rank(p, visible_pages(p, context)); };
  const int own_context = context_of(p, blockIdx.y);
  const int own_table = table_of(p, blockIdx.y);
  int context = context_of(p, lane);
  int table_start = table_of(p, lane);
  int batch_rounds = 0;
  int most_rounds = 0;
  const auto count = [&](int context) {
    batch_rounds += rounds_of(context);
    most_rounds = max(most_rounds, rounds_of(context));
  };
#pragma unroll 1
  for (int first = kWarpSize; first < all.count; first += kLaneSequences * kWarpSize) {
    int contexts[kLaneSequences];
#pragma unroll
    for (int i = 0; i < kLaneSequences; ++i)
      contexts[i] = context_of(p, first + i * kWarpSize + lane);
#pragma unroll
    for (const int each : contexts) count(each);
  }
  count(context);
  const int min_rounds = ceil_div<int>(__reduce_add_sync(kAllLanes, batch_rounds), p.target_splits);

  // Under load no sequence is split, and so none need be searched for.
  work.successor = -1;
  if (__reduce_max_sync(kAllLanes, most_rounds) <= max(min_rounds, kUnsplitRounds)) {
    work.sequence = work.first_split = blockIdx.y;
    work.splits = 1;
    work.table_start = own_table;
    work.visible = {window_start(p.rule, own_context - 1), own_context - 1};
    if (blockIdx.y + p.target_splits < all.count) work.successor = blockIdx.y + p.target_splits;
    return own_context > 0;
  }

  int passed = 0;
#pragma unroll 1
  for (int first = 0; first < all.count; first += kWarpSize) {
    if (first > 0) {
      context = context_of(p, first + lane);
      table_start = table_of(p, first + lane);
    }
    const int splits = split_count(rounds_of(context), min_rounds);
    int end = splits;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int below = __shfl_up_sync(kAllLanes, end, distance);
      if (lane >= distance) end += below;
    }
    end += passed;
    if (const unsigned beyond = __ballot_sync(kAllLanes, end > blockIdx.y)) {
      const int owner = __ffs(beyond) - 1;
      const int index = __shfl_sync(kAllLanes, context, owner) - 1;
      work.sequence = first + owner;
      work.splits = __shfl_sync(kAllLanes, splits, owner);
      work.first_split = __shfl_sync(kAllLanes, end - splits, owner);
      work.table_start = __shfl_sync(kAllLanes, table_start, owner);
      work.visible = {window_start(p.rule, index), index};
      return true;
    }
    passed = __shfl_sync(kAllLanes, end, 31);
  }
  return false;
}

/// Returns false if the block has neither pages nor rows to merge.
__device__ __forceinline__ bool find_work(const DecodeParams& p, int set_rows, DecodeWork& work) {
  if (!find_split(p, work)) return false;
  const int pages = visible_pages(p, work.visible.last + 1);
  const int split = blockIdx.y - work.first_split;
  const int skipped = pages * split / work.splits;
  const int split_pages = pages * (split + 1) / work.splits - skipped;
  work.cached_end = work.visible.last + p.heads.shares_cache();
  work.rank = blockIdx.x & (p.cluster - 1);
  work.busy_ranks = min(p.cluster, split_pages);
  work.first_page = work.visible.first / kBlockTokens + skipped + work.rank;
  work.pages = per_rank(p, split_pages - work.rank);

  const int set = per_rank(p, blockIdx.x - work.rank);
  const int first_row = set / p.heads.key_value * set_rows;
  work.kv_head = set % p.heads.key_value;
  work.first_head = work.kv_head * p.heads.group + first_row;
  work.rows = min(set_rows, p.heads.group - first_row);
  return work.rank < max(work.busy_ranks, work.rows);
}

}  // namespace foveal::cuda
