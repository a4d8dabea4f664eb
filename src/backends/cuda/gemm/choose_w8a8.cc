// The part of the chooser (choose.h) that picks a tile for the W8A8 kernel. It estimates the time
// of each, in clock cycles, with constants that were fitted to `cuda_fp8` on an H200.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cuda/gemm/choose.h"

namespace foveal::cuda {
namespace {

bool needs_general_epilogue(const GroupedGemm& gemm) {
  return gemm.out.dtype == DType::kFloat32 || !holds_packs(gemm.out) ||
         gemm.epilogue.activation == Activation::kGeluExact;
}

/// A gated tile's up rows must lie among the blocks of scales as its gate rows do.
bool suits_gate(int half_rows, const GroupedGemm& gemm) {
  const bool aligned = gemm.out.cols % std::gcd(half_rows, kScaleBlock) == 0;
  return half_rows % 16 == 0 && (aligned || gemm.weights.row_scales);
}

double estimate_cycles(int sms, const W8a8Tiling& tiling, const GroupedGemm& gemm) {
  const int rows = 2 * tiling.half_rows;
  const int tokens = std::min(gemm.out.rows, tiling.tokens());
  const int passes = rows > 128 ? 2 : 1;
  const int down = round_up(ceil_div(gemm.out.rows, tiling.tokens()), tiling.cluster);
  const int tiles = down * ceil_div(gemm.weight_rows(), rows);
  const double steps = gemm.weights.cols / kScaleBlock;

  const double tensor_cores = 2.3 * tiling.groups * rows;
  const double shared_memory = tiling.groups * (64 * passes + rows) + 0.5 * (tokens + rows);
  const double latency = 2.6 * rows + (rows > 64 ? 150 * passes : rows);
  const double loads = 2.0 * (tokens + rows / tiling.cluster);
  const double step = std::max({tensor_cores, shared_memory, latency, loads});
  const double work = ceil_div(tiles, sms) * (steps * step + 300 + 6 * rows);
  const double memory = steps * gemm.weight_rows() * kScaleBlock / 2450;
  return std::hypot(work, memory);
}

}  // namespace

bool can_round_output(const W8a8Tiling& tiling, const GroupedGemm& gemm) {
  return gemm.epilogue.gated && tiling.half_rows == kScaleBlock && gemm.out.cols % kScaleBlock == 0;
}

W8a8Tiling choose_w8a8_tile(const Context& context, const GroupedGemm& gemm, bool rounded_next) {
  const int rows = gemm.grouping.tiles ? gemm.grouping.most_rows : gemm.out.rows;
  const int most_groups = rows > kW8a8GroupTokens ? 2 : 1;
  if (gemm.grouping.tiles) return {kScaleBlock, most_groups};
  W8a8Tiling best{.half_rows = 32, .groups = most_groups, .general = true};
  if (needs_general_epilogue(gemm)) return best;

  const int sms = context.properties().multiProcessorCount;
  const double rounding = 3000 + 1e-3 * gemm.out.rows * gemm.out.cols;
  double least = INFINITY;
  for (const int half_rows : kW8a8HalfRows) {
    if (gemm.epilogue.gated && !suits_gate(half_rows, gemm)) continue;
    for (int groups = 1; groups <= most_groups; ++groups) {
      for (int cluster = rows > groups * kW8a8GroupTokens ? 2 : 1; cluster > 0; --cluster) {
        const W8a8Tiling tiling{half_rows, groups, cluster};
        const double cycles = estimate_cycles(sms, tiling, gemm) +
                              (rounded_next && !can_round_output(tiling, gemm) ? rounding : 0);
        if (cycles >= least) continue;
        least = cycles;
        best = tiling;
      }
    }
  }
  return best;
}

}  // namespace foveal::cuda
