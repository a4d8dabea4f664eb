#pragma once

// The unit of work of the flash kernels: up to kRows queries of one sequence that read the same
// KV head. A token's whole group of query heads makes consecutive rows.

#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/attention/sequence.cuh"
#include "backends/cuda/attention/softmax.cuh"
#include "backends/cuda/ptx/primitives.cuh"

namespace foveal::cuda {

/// The keys that a tile's rows see.
struct alignas(16) KeyRange {
  int first_page;  // Entries of the page table, both ends included.
  int last_page;
  Visible by_all;
};

/// What the warps that compute need to know of a tile. It lies in shared memory, to spare their
/// registers. Each warp calls the functions together, for its 16 rows from `first_row` on.
template <int kRows>
struct TilePlan {
  KeyRange keys;
  Visible visible[kRows];
  uint16_t* outputs[kRows];  // Null past the tile's end.

  /// Turns the scores of 2 × kCount keys, from the start of `page` on, into softmax weights.
  template <int kCount>
  __device__ __forceinline__ void weigh(const ScoreRule& rule, const Visible& by_all, int first_row,
                                        int page, RunningSoftmax& softmax,
                                        float (&scores)[kCount]) const {
    const int first_key = page * kBlockTokens;
    const bool plain = rule.cap_scale <= 0 && first_key >= by_all.first &&
                       first_key + 2 * kCount - 1 <= by_all.last;
    if (!plain) [[unlikely]] {
      const Visible* own = &visible[first_row + threadIdx.x % kWarpSize / 4];
      cap_scores(scores, rule);
      mask_scores(scores, first_key, own[0], own[8], by_all);
    }
    softmax.weigh(scores, rule);
  }

  template <class T, int kCount>
  __device__ __forceinline__ void store(const FlashParams& p, int first_row,
                                        const float (&sums)[kCount],
                                        const RunningSoftmax& softmax) const {
    const int lane = threadIdx.x % kWarpSize;
    const bool odd = lane % 2 == 1;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float scale = __fdividef(p.cache.value_scale, softmax.sum(half));
      // Neighbours trade two channels, so that four lanes write a whole 32-byte sector.
      uint2 quads[kCount / 8];
#pragma unroll
      for (int i = 0; i < kCount / 8; ++i) {
        const float* from = &sums[8 * i + 2 * half];
        const uint32_t low = pack<T>(from[0] * scale, from[1] * scale);
        const uint32_t high = pack<T>(from[4] * scale, from[5] * scale);
        const uint32_t traded = __shfl_xor_sync(kAllLanes, odd ? low : high, 1);
        quads[i] = odd ? uint2{traded, high} : uint2{low, traded};
      }
      uint16_t* head = outputs[first_row + 8 * half + lane / 4];
      if (head == nullptr) continue;
      store_channels(p.out, p.heads.size, head, lane % 2 * 8 + lane % 4 / 2 * 4, quads);
    }
  }
};

/// Where a tile lies in the batch.
template <int kWidth, int kRows>
class QueryTile {
 public:
  /// Tile `item` of pieces × KV heads. A sequence's later tiles see more keys, and so come
  /// first.
  __device__ QueryTile(const FlashParams& p, unsigned item) : p_(p) {
    const unsigned together = p.heads_together;
    const unsigned round_items = p.pieces * together;
    const int piece = p.pieces - 1 - item % round_items / together;
    head_ = item / round_items * together + item % round_items % together;

    const auto start = [&](int s) { return first_piece(p.sequences, s, p.heads.group, kRows); };
    const int s = find_sequence(p.sequences, piece, start);
    sequence_ = Sequence(p.sequences, s);
    first_ = (piece - start(s)) * kRows;
    rows_ = min(kRows, sequence_.rows * p.heads.group - first_);
  }

  __device__ bool empty() const { return rows_ <= 0; }

  __device__ KeyRange key_range() const {
    const Visible top = visible(query_of(0).token);
    const Visible bottom = visible(query_of(kRows - 1).token);
    return {top.first / kBlockTokens, bottom.last / kBlockTokens, {bottom.first, top.last}};
  }

  /// Entry `entry` of the page table: the head's keys, followed by its values.
  __device__ const std::byte* keys(int entry) const {
    return key_tile(p_.cache, kWidth, sequence_.page(p_.sequences, entry), head_);
  }

  /// For the first `threads` threads of the block.
  __device__ void write_plan(TilePlan<kRows>& plan, int threads) const {
#pragma unroll 1
    for (int row = threadIdx.x; row < kRows; row += threads) {
      const auto [token, head] = query_of(row);
      plan.visible[row] = visible(token);
      plan.outputs[row] = row < rows_ ? p_.out.data + head * p_.heads.size +
                                            (sequence_.first_row + token) * p_.out.stride
                                      : nullptr;
    }
    if (threadIdx.x == threads - 1) plan.keys = key_range();
  }

  /// Starts copying the queries to a tile in shared memory, by the first `threads` threads.
  __device__ void copy_queries(uint32_t to, int threads) const {
    const StagedQueries& queries = p_.queries;
    const int first_chunk = threadIdx.x % kWarpSize / 8;
#pragma unroll 1
    for (int row = threadIdx.x / kWarpSize * 8 + threadIdx.x % 8; row < kRows; row += threads / 4) {
      const auto [token, head] = query_of(row);
      const uint4* from = queries.data + head * queries.chunks +
                          (sequence_.first_row - p_.sequences.first_row + token) * queries.stride;
#pragma unroll
      for (int skipped = 0; skipped < kWidth / kChunkChannels; skipped += 4) {
        const int chunk = skipped + first_chunk;
        if (chunk >= kWidth / kChunkChannels) break;
        const bool present = chunk < queries.chunks;
        copy_async(to + tile_offset(kWidth, row, chunk), from + (present ? chunk : 0), present);
      }
    }
    commit_copies();
  }

 private:
  struct Query {
    int token;  // Among the sequence's new ones.
    int head;
  };

  /// Rows past the end repeat the last one.
  __device__ Query query_of(int row) const {
    const unsigned index = first_ + min(row, rows_ - 1);
    const unsigned group = p_.heads.group;
    return {static_cast<int>(index / group), static_cast<int>(head_ * group + index % group)};
  }

  __device__ Visible visible(int token) const {
    const int32_t* last_visible = p_.sequences.last_visible;
    return {window_start(p_.rule, sequence_.context - sequence_.rows + token),
            last_visible ? last_visible[sequence_.first_row + token] : sequence_.context - 1};
  }

  const FlashParams& p_;
  Sequence sequence_;
  int head_;
  int first_;  // The first row, counted from the sequence's.
  int rows_;
};

}  // namespace foveal::cuda
