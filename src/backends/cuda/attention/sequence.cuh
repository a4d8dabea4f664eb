#pragma once

// Finding a sequence, its pages and its part of the work on the device.

#include "backends/cuda/attention/kernels.h"

namespace foveal::cuda {

/// Cuts sequences into pieces of `piece_units`, at `row_units` to a row, and numbers the pieces
/// without a running sum. Returns the number of sequence s's first. At most one number is left
/// unused after each sequence.
__device__ __forceinline__ int first_piece(const Sequences& all, int s, int row_units,
                                           int piece_units) {
  return (all.starts[s] - all.first_row) * row_units / piece_units + s;
}

/// The last sequence whose `start`, which never falls, is at most `target`.
template <class Start>
__device__ __forceinline__ int find_sequence(const Sequences& all, int target, Start start) {
  int low = 0;
  for (int high = all.count - 1; low < high;) {
    const int middle = (low + high + 1) / 2;
    if (start(middle) <= target) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

/// The page at a place in the page tables. Those of segments are consecutive, and have no tables.
__device__ __forceinline__ PageId page_at(const Sequences& all, int place) {
  return all.pages != nullptr ? all.pages[place] : place;
}

struct Sequence {
  int first_row;
  int rows;
  int context;
  int table_start;  // For a segment, the first of its consecutive pages.

  Sequence() = default;

  __device__ Sequence(const Sequences& all, int s)
      : first_row(all.starts[s]), rows(all.starts[s + 1] - first_row) {
    const bool paged = all.pages != nullptr;
    context = paged ? all.context_lengths[s] : rows;
    table_start = paged ? all.table_starts[s * all.groups] : first_piece(all, s, 1, kBlockTokens);
  }

  __device__ PageId page(const Sequences& all, int entry) const {
    return page_at(all, table_start + entry);
  }
};

/// The keys of one head in one page. Its values follow them.
__device__ __forceinline__ std::byte* key_tile(const Cache& cache, int width, PageId page,
                                               int head) {
  return cache.base + page * cache.page_stride + 2 * head * cache.tile_bytes(width);
}

/// The first index that the token at `index` sees.
__device__ __forceinline__ int window_start(const ScoreRule& rule, int index) {
  return max(min(index, rule.skipped_tokens),
             rule.window_tokens > 0 ? index - rule.window_tokens + 1 : 0);
}

}  // namespace foveal::cuda
