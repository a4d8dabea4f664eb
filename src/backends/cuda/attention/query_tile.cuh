#pragma once

// The unit of work of the flash kernels: up to kRows queries of one sequence that read the same
// KV head. A token's whole group of query heads makes consecutive rows.

#include "backends/cuda/attention/epilogue.cuh"
#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/attention/sequence.cuh"
#include "backends/cuda/attention/softmax.cuh"
#include "backends/cuda/gemm/rounded_rows.cuh"
#include "backends/cuda/ptx/primitives.cuh"

namespace foveal::cuda {

/// The keys that a tile's rows see.
struct alignas(16) KeyRange {
  int first_page;  // Entries of the page table, both ends included.
  int last_page;
  Visible by_all;
};

struct alignas(8) Query {
  int row;  // Of the batch.
  int head;
};

/// What the warps that load and compute need to know of a tile. It lies in shared memory, to spare
/// their registers. Each warp calls `weigh` and `store` together, for its 16 rows from `first_row`
/// on.
template <int kRows>
struct TilePlan {
  KeyRange keys;
  int table_start;
  int kv_head;
  int rows;  // Those past the end repeat the last one.
  Visible visible[kRows];
  Query queries[kRows];

  /// Entry `entry` of the page table: the head's keys, followed by its values.
  __device__ const std::byte* page_keys(const FlashParams& p, int entry) const {
    return key_tile(p.cache, p.heads.width, page_at(p.sequences, table_start + entry), kv_head);
  }

  /// Starts copying the queries to a tile in shared memory, by `threads` neighbouring threads.
  template <int kWidth>
  __device__ void copy_queries(const FlashParams& p, uint32_t to, int threads) const {
    const StagedQueries& staged = p.queries;
    const int thread = threadIdx.x % threads;
    const int first_chunk = thread % kWarpSize / 8;
#pragma unroll 2
    for (int row = thread / kWarpSize * 8 + thread % 8; row < kRows; row += threads / 4) {
      const Query query = queries[row];
      const uint4* from = staged.data + query.head * staged.chunks +
                          (query.row - p.sequences.first_row) * staged.stride;
#pragma unroll
      for (int skipped = 0; skipped < kWidth / kChunkChannels; skipped += 4) {
        const int chunk = skipped + first_chunk;
        if (chunk >= kWidth / kChunkChannels) break;
        const bool present = chunk < staged.chunks;
        copy_async(to + tile_offset(kWidth, row, chunk), from + (present ? chunk : 0), present);
      }
    }
    commit_copies();
  }

  /// Caps and masks the scores of 2 × kCount keys, from `first_key` on.
  template <int kCount>
  __device__ __forceinline__ void mask(const ScoreRule& rule, const Visible& by_all, int first_row,
                                       int first_key, float (&scores)[kCount]) const {
    const bool plain = rule.cap_scale <= 0 && first_key >= by_all.first &&
                       first_key + 2 * kCount - 1 <= by_all.last;
    if (!plain) [[unlikely]] {
      const Visible* own = &visible[first_row + threadIdx.x % kWarpSize / 4];
      cap_scores(scores, rule);
      mask_scores(scores, first_key, own[0], own[8], by_all);
    }
  }

  /// Turns such scores into softmax weights.
  template <int kCount>
  __device__ __forceinline__ void weigh(const ScoreRule& rule, const Visible& by_all, int first_row,
                                        int first_key, RunningSoftmax& softmax,
                                        float (&scores)[kCount]) const {
    mask(rule, by_all, first_row, first_key, scores);
    softmax.weigh(scores, rule);
  }

  /// The sums are those of the channels from `first_channel` on.
  template <class T, int kCount>
  __device__ __forceinline__ void store(const FlashParams& p, int first_row,
                                        const float (&sums)[kCount], const RunningSoftmax& softmax,
                                        int first_channel = 0) const {
    const int lane = threadIdx.x % kWarpSize;
    const bool odd = lane % 2 == 1;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float scale = __fdividef(p.cache.value_scale, softmax.sum(half));
      // Neighbours trade two channels, so that four lanes write a whole 32-byte sector.
      uint2 quads[ceil_div(kCount, 8)];
#pragma unroll
      for (int i = 0; i < ceil_div(kCount, 8); ++i) {
        const float* from = &sums[8 * i + 2 * half];
        const uint32_t low = pack<T>(from[0] * scale, from[1] * scale);
        const uint32_t high = 8 * i + 4 < kCount ? pack<T>(from[4] * scale, from[5] * scale) : 0;
        const uint32_t traded = __shfl_xor_sync(kAllLanes, odd ? low : high, 1);
        quads[i] = odd ? uint2{traded, high} : uint2{low, traded};
      }
      const int own = first_row + 8 * half + lane / 4;
      const Query query = queries[own];
      const int first = first_channel + lane % 2 * 8 + lane % 4 / 2 * 4;
      if constexpr (2 * kCount == kFlashRoundingWidth) {
        if (p.rounded.values != nullptr) round<T>(p.rounded, query, first, quads, own < rows);
      }
      if (own >= rows) continue;
      store_channels(p.out, p.heads.size,
                     p.out.data + query.head * p.heads.size + query.row * p.out.stride, first,
                     quads);
    }
  }

 private:
  /// Four lanes hold a head, which is one group, as `store_channels` takes it.
  template <class T, int kQuads>
  __device__ __forceinline__ static void round(const RoundedRows& to, const Query& query, int first,
                                               const uint2 (&quads)[kQuads], bool present) {
    const float scale = scale_of_group<4, 4 * kQuads>(Unpacked<T>{&quads[0].x});
    const float inverse = __frcp_rn(scale);
    if (!present) return;
    auto* words = reinterpret_cast<uint32_t*>(to.row(query.row) + query.head * kScaleBlock + first);
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const Unpacked<T> values{&quads[i].x};
      words[4 * i] = to_e4m3_pair(values[0] * inverse, values[1] * inverse) |
                     to_e4m3_pair(values[2] * inverse, values[3] * inverse) << 16;
    }
    if (first == 0) to.scales(query.head)[query.row] = scale;
  }
};

/// Where a tile lies in the batch.
template <int kRows>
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

  /// For the first kThreads threads of the block.
  template <int kThreads>
  __device__ void write_plan(TilePlan<kRows>& plan) const {
#pragma unroll 4
    for (int first = 0; first < kRows; first += kThreads) {
      const int row = first + threadIdx.x;
      if (kRows % kThreads != 0 && row >= kRows) break;
      const unsigned index = first_ + min(row, rows_ - 1);
      const unsigned group = p_.heads.group;
      const int token = index / group;
      const int32_t* last_visible = p_.sequences.last_visible;
      plan.queries[row] = {sequence_.first_row + token,
                           static_cast<int>(head_ * group + index % group)};
      plan.visible[row] = {
          window_start(p_.rule, sequence_.context - sequence_.rows + token),
          last_visible ? last_visible[sequence_.first_row + token] : sequence_.context - 1};
    }
    kThreads == kWarpSize ? __syncwarp() : __syncthreads();
    if (threadIdx.x > 0) return;
    const Visible top = plan.visible[0];
    const Visible bottom = plan.visible[kRows - 1];
    plan.keys = {top.first / kBlockTokens, bottom.last / kBlockTokens, {bottom.first, top.last}};
    plan.table_start = sequence_.table_start;
    plan.kv_head = head_;
    plan.rows = rows_;
  }

 private:
  const FlashParams& p_;
  Sequence sequence_;
  int head_;
  int first_;  // The first row, counted from the sequence's.
  int rows_;
};

}  // namespace foveal::cuda
