#pragma once

// The W8A8 kernel's ring of stages (w8a8_sm90.cu), and the producer warps that fill it.
//
// A step is kScaleBlock inputs: one row of 128 bytes for each token and each weight row, with the
// 128-byte swizzle. A stage holds the tokens of one or more steps, then their weights, then the
// tokens' scales, then the weights' scales.

#include <numeric>

#include "backends/cuda/gemm/grouped.cuh"
#include "backends/cuda/gemm/w8a8.h"
#include "backends/cuda/ptx/tma.cuh"
#include "backends/cuda/ptx/warpgroup.cuh"

namespace foveal::cuda::w8a8 {

inline constexpr int kMaxStages = 16;
inline constexpr int kGroupWarps = 4;

/// What each kernel knows when it is compiled.
template <int kHalf, bool kGeneralEpilogue = false>
struct TileShape {
  static constexpr int kHalfRows = kHalf;
  static constexpr int kRows = 2 * kHalf;
  static constexpr bool kGeneral = kGeneralEpilogue;
  /// Steps in a stage. A narrow tile's wgmmas are short, so several must be in flight.
  static constexpr int kDepth = kHalf == 16 ? 4 : kHalf <= 32 ? 2 : 1;
  /// A run is the most rows that never cross into another block of scales, wherever a tile lies.
  static constexpr int kRunRows = kGeneral ? 8 : std::gcd(kHalf, kScaleBlock);
  static constexpr int kRuns = kRows / kRunRows;
  static_assert(kDepth * kRuns <= kWarpSize);
};

struct Params : W8a8Gemm {
  CUtensorMap token_map;  // Not with a Grouping.
  CUtensorMap weight_map;
  int groups;
  int cluster;
  int steps;
  int tiles_down;  // Counting a cluster's as one.
  int tiles_across;
  int stages;
  int token_rows;  // In a TMA box.
  // In bytes: one step's tokens, and places in a stage.
  int token_bytes;
  int weights_at;
  int token_scales_at;
  int weight_scales_at;
  int stage_bytes;

  __device__ int tile_tokens() const { return groups * kW8a8GroupTokens; }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct StageBarriers {
  Mbarrier filled;
  Mbarrier emptied;
};

__device__ __forceinline__ int lane() { return threadIdx.x % kWarpSize; }

/// A place in the ring. Its fields are carried from stage to stage, since deriving them anew would
/// delay every wgmma.
class Stage {
 public:
  __device__ Stage(const Params& p, StageBarriers* barriers, uint32_t ring)
      : address_(ring),
        descriptor_(static_cast<uint32_t>(describe_swizzled(ring))),
        barriers_(shared_address(barriers)),
        left_(p.stages) {}

  __device__ uint32_t address() const { return address_; }

  /// The wgmma descriptor of the operand that lies `offset` bytes into the stage.
  __device__ uint64_t describe(uint32_t offset) const {
    return describe_swizzled(0) | (descriptor_ + (offset >> 4));
  }

  __device__ Mbarrier& filled() const { return barriers().filled; }
  __device__ void wait_until_filled() const { filled().wait(parity_); }
  __device__ void wait_until_emptied() const { barriers().emptied.wait(parity_ ^ 1); }

  /// Tells the cluster's producers that this warp is done with the stage.
  __device__ void release(const Params& p) const {
    if (lane() < p.cluster) arrive_in_block(barriers().emptied, lane());
  }

  __device__ void advance(const Params& p) {
    const bool wraps = --left_ == 0;
    const int stages = wraps ? 1 - p.stages : 1;
    address_ += stages * p.stage_bytes;
    descriptor_ += stages * (p.stage_bytes >> 4);
    barriers_ += stages * static_cast<int>(sizeof(StageBarriers));
    left_ = wraps ? p.stages : left_;
    parity_ ^= wraps;
  }

 private:
  __device__ StageBarriers& barriers() const {
    return *static_cast<StageBarriers*>(__cvta_shared_to_generic(barriers_));
  }

  uint32_t address_;
  uint32_t descriptor_;
  uint32_t barriers_;
  int left_;
  int parity_ = 0;
};

/// Where a warp is among its block's tiles.
template <class Shape>
class Walk {
 public:
  const Params& p;
  RowTile tile{};
  int output = 0;  // The tile's first.

  __device__ explicit Walk(const Params& params) : p(params) {
    if (p.grouping.tiles) look_ahead();
  }

  __device__ int rank() const { return blockIdx.x & (p.cluster - 1); }

  /// Moves to the block's next tile, if it has one. In a cluster, a tile may have no tokens.
  __device__ bool open_tile() {
    const int index = index_;
    index_ += gridDim.x >> (p.cluster - 1);
    const int width = p.epilogue.gated ? Shape::kHalfRows : Shape::kRows;
    if (Shape::kHalfRows == kScaleBlock && p.grouping.tiles) {
      tile = ahead_;
      output = index % p.tiles_across * width;
      look_ahead();
      return tile.count > 0;
    }
    if (index >= p.tiles_down * p.tiles_across) return false;
    // Tiles go down a band of rows and then across, so that those in flight share operands in L2.
    constexpr int kBandTiles = 16;
    const int band = kBandTiles >> (p.cluster - 1);
    const int top = index / (band * p.tiles_across) * band;
    const int height = min(band, p.tiles_down - top);
    const int in_band = index - top * p.tiles_across;
    tile.first = ((top + in_band % height) * p.cluster + rank()) * p.tile_tokens();
    tile.count = min(p.tile_tokens(), p.out.rows - tile.first);
    output = in_band / height * width;
    return true;
  }

  /// The row of the stack of weights that is the tile's row `row`.
  __device__ int weight_row(int row) const {
    const bool up = p.epilogue.gated && row >= Shape::kHalfRows;
    return tile.group * p.weight_rows() + output + row + (up ? p.out.cols - Shape::kHalfRows : 0);
  }

 private:
  /// Reads the list past L1, which is only sure to be current after `wait_for_inputs`.
  __device__ void look_ahead() {
    const int down = index_ / p.tiles_across;
    const int4 listed = down < p.grouping.tile_count
                            ? __ldcg(reinterpret_cast<const int4*>(p.grouping.tiles + down))
                            : int4{};
    ahead_ = {listed.x, listed.y, listed.z};
  }

  int index_ = blockIdx.x >> (p.cluster - 1);
  RowTile ahead_{};
};

// A tensor map counts 16-bit elements. Steps past the last are zeros, and repeat its scales.
__device__ __forceinline__ int map_column(int step) { return step * (kScaleBlock / 2); }

/// One warp brings the weights, by TMA, and their scales. It needs no earlier kernel's output, so
/// it fills the ring while that kernel still runs.
template <class Shape>
__device__ __forceinline__ void produce_weights(Walk<Shape> at, Stage stage) {
  const Params& p = at.p;
  constexpr int kHalfBytes = Shape::kHalfRows * kScaleBlock;
  // With many tokens, several tiles read the same weights.
  const bool once = p.grouping.tiles ? p.grouping.most_rows <= 1024 : p.tiles_down == 1;
  const CachePolicy policy = once ? CachePolicy::read_once() : CachePolicy::normal();
  while (at.open_tile()) {
    const int run_row = at.weight_row(lane() % Shape::kRuns * Shape::kRunRows);
    const float* scales = scales_of(p.weights, min(run_row, p.weights.rows - 1));
    const int halves[] = {at.weight_row(0), at.weight_row(Shape::kHalfRows)};
#pragma unroll 1
    for (int step = 0; step < p.steps; step += Shape::kDepth, stage.advance(p)) {
      stage.wait_until_emptied();
      if (lane() == 0) {
        stage.filled().expect(Shape::kDepth * 2 * kHalfBytes);
#pragma unroll
        for (int i = 0; i < Shape::kDepth; ++i) {
          const uint32_t to = stage.address() + p.weights_at + i * 2 * kHalfBytes;
          const int col = map_column(step + i);
          if (p.cluster == 2) {
            tma_multicast(to + at.rank() * kHalfBytes, p.weight_map, col,
                          at.rank() == 0 ? halves[0] : halves[1], stage.filled());
            continue;
          }
          tma_load(to, p.weight_map, col, halves[0], policy, stage.filled());
          if (!p.epilogue.gated) continue;  // Its box is the whole tile.
          tma_load(to + kHalfBytes, p.weight_map, col, halves[1], policy, stage.filled());
        }
      }
      if (lane() < Shape::kDepth * Shape::kRuns) {
        copy_float(stage.address() + p.weight_scales_at + lane() * sizeof(float),
                   scales + min(step + lane() / Shape::kRuns, p.steps - 1));
      }
      stage.filled().arrive_after_copies();
      __syncwarp();
    }
  }
  finish_copies();
}

/// Without a Grouping, one thread brings the tokens and their scales, by TMA.
template <class Shape>
__device__ __forceinline__ void produce_tokens(Walk<Shape> at, Stage stage) {
  const Params& p = at.p;
  const CachePolicy policy = CachePolicy::normal();
  while (at.open_tile()) {
    const int scale_bytes = round_up(at.tile.count, 4) * sizeof(float);
#pragma unroll 1
    for (int step = 0; step < p.steps; step += Shape::kDepth, stage.advance(p)) {
      stage.wait_until_emptied();
      if (at.tile.count > 0) {
        stage.filled().expect(Shape::kDepth * (p.token_rows * kScaleBlock + scale_bytes));
#pragma unroll
        for (int i = 0; i < Shape::kDepth; ++i) {
          tma_load(stage.address() + i * p.token_bytes, p.token_map, map_column(step + i),
                   at.tile.first, policy, stage.filled());
          copy_bulk(stage.address() + p.token_scales_at + i * p.tile_tokens() * sizeof(float),
                    p.rounded_in.scales(min(step + i, p.steps - 1)) + at.tile.first, scale_bytes,
                    policy, stage.filled());
        }
      }
      stage.filled().arrive();
    }
  }
}

/// With a Grouping, a warp gathers the tokens of one consumer warpgroup, by cp.async. Places past
/// the tile's end keep garbage, whose sums are never read.
template <class Shape>
__device__ __forceinline__ void gather_tokens(Walk<Shape> at, Stage stage, int group) {
  constexpr int kPieces = kScaleBlock / 16;
  constexpr int kRowsAtOnce = kWarpSize / kPieces;
  const Params& p = at.p;
  const int top = group * kW8a8GroupTokens;
  while (at.open_tile()) {
    const int count = min(at.tile.count - top, kW8a8GroupTokens);
    const int upper = row_at(p.grouping, at.tile, top + lane()) / p.fan_out;
    const int lower = row_at(p.grouping, at.tile, top + kWarpSize + lane()) / p.fan_out;
#pragma unroll 1
    for (int step = 0; step < p.steps; ++step, stage.advance(p)) {
      stage.wait_until_emptied();
      const uint8_t* from = p.rounded_in.values + step * kScaleBlock + lane() % kPieces * 16;
#pragma unroll 4
      for (int first = 0; first < count; first += kRowsAtOnce) {
        const int place = first + lane() / kPieces;
        const int row = __shfl_sync(kAllLanes, first < kWarpSize ? upper : lower, place);
        if (place >= count) continue;
        copy_16_bytes(
            stage.address() + (top + place) * kScaleBlock + (lane() ^ place) % kPieces * 16,
            from + int64_t{row} * p.rounded_in.cols);
      }
      const uint32_t to = stage.address() + p.token_scales_at + (top + lane()) * sizeof(float);
      const float* scales = p.rounded_in.scales(step);
      if (lane() < count) copy_float(to, scales + upper);
      if (kWarpSize + lane() < count) copy_float(to + kWarpSize * sizeof(float), scales + lower);
      stage.filled().arrive_after_copies();
    }
  }
  finish_copies();
}

#endif

}  // namespace foveal::cuda::w8a8
