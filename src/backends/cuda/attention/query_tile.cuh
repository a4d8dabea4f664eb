#pragma once

#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/attention/primitives.cuh"
#include "backends/cuda/attention/sequence.cuh"
#include "backends/cuda/attention/softmax.cuh"

namespace foveal::cuda {

/// The unit of work of the flash kernels: up to kRows queries of one sequence that read the same
/// key-value head. A token's whole group of query heads makes consecutive rows.
template <int kWidth, int kRows>
class QueryTile {
 public:
  /// Tile `item` of pieces × key-value heads. A sequence's later tiles see more keys, and so come
  /// first.
  __device__ QueryTile(const FlashParams& p, int item) {
    const int round_items = p.pieces * p.heads_together;
    const int piece = p.pieces - 1 - item % round_items / p.heads_together;
    head_ = item / round_items * p.heads_together + item % p.heads_together;

    const auto start = [&](int s) { return first_piece(p.sequences, s, p.heads.group, kRows); };
    const int s = find_sequence(p.sequences, piece, start);
    sequence_ = Sequence(p.sequences, s);
    first_ = (piece - start(s)) * kRows;
    rows_ = min(kRows, sequence_.rows * p.heads.group - first_);
  }

  __device__ bool empty() const { return rows_ <= 0; }

  /// Rows past the end see what the last one does.
  __device__ Visible visible(const FlashParams& p, int row) const {
    const int token = (first_ + min(row, rows_ - 1)) / p.heads.group;
    const int32_t* last_visible = p.sequences.last_visible;
    return {window_start(p.rule, sequence_.context - sequence_.rows + token),
            last_visible ? last_visible[sequence_.first_row + token] : sequence_.context - 1};
  }

  /// Entry `entry` of the page table: the head's keys, followed by its values.
  __device__ const std::byte* keys(const FlashParams& p, int entry) const {
    return key_tile(p.cache, kWidth, sequence_.page(p.sequences, entry), head_);
  }

  /// Starts copying the queries to a tile in shared memory, by `warps` warps.
  __device__ void copy_queries(const FlashParams& p, uint32_t to, int warp, int warps) const {
    const int64_t token =
        int64_t{head_} * p.sequences.rows + sequence_.first_row - p.sequences.first_row;
    const std::byte* from = p.queries + (token * p.heads.group + first_) * tile_bytes(kWidth, 1);
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int row = warp * 8 + lane % 8; row < kRows; row += warps * 8) {
      const std::byte* source = from + tile_bytes(kWidth, min(row, rows_ - 1));
#pragma unroll
      for (int first = 0; first < kWidth / kChunkChannels; first += 4) {
        const int chunk = first + lane / 8;
        if (chunk >= kWidth / kChunkChannels) break;
        copy_async(to + tile_offset(kWidth, row, chunk), source + chunk * kChunkBytes);
      }
    }
  }

  /// Writes the 16 rows from `first_row` on. All 32 lanes must call it together.
  template <class T>
  __device__ __forceinline__ void store(const FlashParams& p, int first_row,
                                        const float (&sums)[kWidth / 2],
                                        const RunningSoftmax& softmax) const {
    const int lane = threadIdx.x % 32;
    const bool odd = lane % 2 == 1;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + 8 * half + lane / 4;
      const int token = sequence_.first_row + (first_ + row) / p.heads.group;
      const int head = head_ * p.heads.group + (first_ + row) % p.heads.group;
      uint16_t* to = p.out.data + token * p.out.stride + head * p.heads.size;
      const int size = row < rows_ ? p.heads.size : 0;
      const float scale = __fdividef(1, softmax.sum(half));
      // Neighbours trade two channels, so that four lanes write a whole 32-byte sector.
#pragma unroll
      for (int first = 0; first < kWidth; first += 16) {
        const float* from = &sums[first / 2 + 2 * half];
        const uint32_t low = pack<T>(from[0] * scale, from[1] * scale);
        const uint32_t high = pack<T>(from[4] * scale, from[5] * scale);
        const uint32_t traded = __shfl_xor_sync(kAllLanes, odd ? low : high, 1);
        store_channels(p.out, size, to, first + lane % 2 * 8 + lane % 4 / 2 * 4,
                       odd ? uint2{traded, high} : uint2{low, traded});
      }
    }
  }

 private:
  Sequence sequence_;
  int head_;
  int first_;  // The first row, counted from the sequence's.
  int rows_;
};

/// The keys that a tile's rows see.
struct KeyRange {
  int first_page;  // Entries of the page table, both ends included.
  int last_page;
  Visible by_all;

  template <int kWidth, int kRows>
  __device__ KeyRange(const FlashParams& p, const QueryTile<kWidth, kRows>& tile) {
    const Visible top = tile.visible(p, 0);
    const Visible bottom = tile.visible(p, kRows - 1);
    first_page = top.first / kBlockTokens;
    last_page = bottom.last / kBlockTokens;
    by_all = {bottom.first, top.last};
  }

  /// Turns the products with 2 × kCount keys, from the start of `page` on, into weights.
  template <int kCount>
  __device__ __forceinline__ void weigh(const ScoreRule& rule, int page,
                                        const Visible (&visible)[2], RunningSoftmax& softmax,
                                        float (&scores)[kCount]) const {
    cap_scores(scores, rule);
    mask_scores(scores, page * kBlockTokens, visible, by_all);
    softmax.weigh(scores, rule);
  }
};

}  // namespace foveal::cuda
