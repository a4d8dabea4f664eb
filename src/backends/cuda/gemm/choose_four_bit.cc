// The part of the chooser for INT4 and NVFP4 weights.

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cuda/gemm/choose.h"
#include "ops/dequantizing.h"

namespace foveal::cuda {
namespace {

int rows_rounded_up(int rows, int least, int most) {
  return std::clamp(static_cast<int>(std::bit_ceil<unsigned>(rows)), least, most);
}

/// The constants are the best that a search found on an H200, within whole decoding steps.
FourBitTiling skinny_tiling(const Context& context, const GroupedGemm& gemm, int tile_rows) {
  const FourBitStack& stack = gemm.weights.four_bit;
  const int tokens = std::min(tile_rows, gemm.in.rows);
  const int per_sm = ceil_div(strips_of(gemm) * gemm.tile_count(tile_rows),
                              context.properties().multiProcessorCount);
  FourBitTiling tiling{.tile_rows = tile_rows, .ring_bytes = (tile_rows <= 16 ? 72 : 110) << 10};
  if (gemm.grouping.tiles) {
    tiling.strips = per_sm <= 16 ? 2 : 8;
    tiling.splits = per_sm <= 16 ? 2 : 1;
  } else {
    // Each thread block reads all the tokens, so more tokens call for taller ones.
    const int blocks_per_sm = ceil_div(per_sm, tokens <= 2 ? 6 : 12);
    tiling.strips = ceil_div(per_sm, blocks_per_sm);
    const int warps = blocks_per_sm == 1 && tokens <= 2 ? most_skinny_warps(tile_rows) : 12;
    tiling.splits = std::min({warps / tiling.strips, tokens <= 2 ? 12 : 4, 128 / tile_rows});
    if (blocks_per_sm == 1) {
      // Blocks that start early would otherwise pair up on the first SMs to fall free.
      tiling.ring_bytes = 140 << 10;
      tiling.least_bytes = context.hopper() ? 114 << 10 : 0;
    }
  }
  tiling.splits = std::min(tiling.splits, stack.strip_blocks);
  const int round_bytes =
      tiling.splits * (tiling.strips * stack.block_bytes() + tokens * kBlockInputs * 2);
  const int stage_bytes = context.hopper() && tiling.least_bytes > 0 ? 56 << 10 : 34 << 10;
  tiling.depth = std::clamp(stage_bytes / round_bytes, 1, stack.strip_blocks <= 4 ? 4 : 2);
  return tiling;
}

/// A tiling for the wgmma kernel, and about how many clocks it takes. The constants are fitted to
/// Qwen3-VL-8B's layers on an H200.
struct FourBitEstimate {
  FourBitTiling tiling;
  double clocks = INFINITY;
};

FourBitEstimate estimate_wgmma(int sms, const GroupedGemm& gemm, int tile_rows, int strips,
                               int splits) {
  const int row_tiles = gemm.tile_count(tile_rows);
  const int tokens =
      std::min(tile_rows, std::max(64, round_up(ceil_div(gemm.in.rows, row_tiles), 32)));
  // A cluster stays within one GPC, so those of more than two blocks leave SMs idle.
  const int per_sm = ceil_div(ceil_div(strips_of(gemm), strips) * row_tiles * splits,
                              splits <= 2 ? sms : sms * 85 / 100);
  const int together = per_sm > 1 && tile_rows <= 64 && strips <= 8 ? 2 : 1;
  const double stage = per_sm * strips * std::max(14 + 0.41 * tokens, 0.58 * tokens) +
                       ceil_div(per_sm, together) * (120 + 0.7 * tokens);
  const double adding = splits > 1 ? 1600 + 1.2 * per_sm * strips * tokens : 0;
  // Smaller rings let the next kernel start loading its weights.
  const int ring_kib = tile_rows > 32 ? 220 / together : together > 1 ? 72 : 114;
  return {{.wgmma = true,
           .tile_rows = tile_rows,
           .strips = strips,
           .splits = splits,
           .resident = together,
           .ring_bytes = ring_kib << 10},
          ceil_div(gemm.weights.four_bit.strip_blocks, splits) * stage + adding};
}

FourBitTiling wgmma_tiling(const Context& context, const GroupedGemm& gemm, int most_rows) {
  if (gemm.grouping.tiles) {
    return {.wgmma = true, .tile_rows = most_rows, .strips = 16, .ring_bytes = 220 << 10};
  }
  const int sms = context.properties().multiProcessorCount;
  FourBitEstimate best;
  for (int tile_rows = most_rows; tile_rows >= std::min(most_rows, 64); tile_rows /= 2) {
    for (const int strips : {16, 12, 8, 4}) {
      for (const int splits : {1, 2, 3, 4, 6}) {
        if (splits > gemm.weights.four_bit.strip_blocks) break;
        const FourBitEstimate each = estimate_wgmma(sms, gemm, tile_rows, strips, splits);
        if (each.clocks < best.clocks) best = each;
      }
    }
  }
  return best.tiling;
}

}  // namespace

// The wgmma kernel is as fast as cuBLASLt at any row count.
bool may_dequantize_four_bit(const Context& context, int64_t rows, int64_t cols, bool gated) {
  return four_bit_weight_has_buffer(rows, gated) && !(context.hopper() && cols % kPackWidth == 0);
}

bool prefers_four_bit(const Context& context, const GroupedGemm& gemm) {
  return gemm.in.rows <= (holds_packs(gemm.in) ? 128 : 8) ||
         !may_dequantize_four_bit(context, gemm.weight_rows(), gemm.in.cols, gemm.epilogue.gated);
}

int choose_four_bit_tile_rows(const Context& context, const RouterLogits& logits) {
  return rows_rounded_up(2 * logits.tokens() * logits.active / logits.routed, 8,
                         context.hopper() ? kLargeTileRows : kMaxFourBitSkinnyRows);
}

FourBitTiling choose_four_bit_tile(const Context& context, const GroupedGemm& gemm) {
  const bool grouped = gemm.grouping.tiles;
  const bool wgmma = context.hopper() && holds_packs(gemm.in);
  const int tile_rows =
      grouped ? gemm.grouping.tile_rows
              : rows_rounded_up(gemm.in.rows, 8, wgmma ? kLargeTileRows : kMaxFourBitSkinnyRows);
  return tile_rows > 8 && wgmma ? wgmma_tiling(context, gemm, tile_rows)
                                : skinny_tiling(context, gemm, tile_rows);
}

}  // namespace foveal::cuda
