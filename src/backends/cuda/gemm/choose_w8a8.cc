// The part of the chooser (choose.h) that picks a tile for the W8A8 kernel. It estimates the time
// of each, with constants that were fitted to timings of every tile on an H200.

#include <algorithm>
#include <cmath>
#include <initializer_list>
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

/// Nearly the largest of its terms, and more where several are close.
double soft_max(std::initializer_list<double> terms) {
  double sum = 0;
  for (const double term : terms) sum += term * term * term * term;
  return std::sqrt(std::sqrt(sum));
}

double estimate_nanoseconds(int sms, const W8a8Tiling& tiling, const GroupedGemm& gemm) {
  const int rows = 2 * tiling.half_rows;
  const int tokens = std::min(gemm.out.rows, tiling.tokens());
  const int down = round_up(ceil_div(gemm.out.rows, tiling.tokens()), tiling.cluster);
  const int tiles = down * ceil_div(gemm.weight_rows(), rows);
  const int waves = ceil_div(tiles, sms);
  const int steps = gemm.weights.cols / kScaleBlock;

  // What bounds a step: the tensor cores, one warpgroup's chain of instructions, and L2.
  const double tensor_cores = tiling.groups * (0.9 * rows + 50);
  const double warpgroup = 60 + 1.5 * rows;
  const double loads = 1.9 * tiles / (waves * sms) * (tokens + 1.0 * rows / tiling.cluster);
  const double ragged = gemm.weight_rows() % rows != 0 ? 1.1 : 1;  // TMA is slow out of bounds.
  const double tile =
      steps * soft_max({tensor_cores, warpgroup, loads}) + 4.5 * rows * tiling.groups;
  const double memory = 1.0 * gemm.weight_rows() * gemm.weights.cols / 4400;
  return soft_max({ragged * waves * tile, memory});
}

}  // namespace

bool can_round_output(const W8a8Tiling& tiling, const GroupedGemm& gemm) {
  return gemm.epilogue.gated && tiling.half_rows == kScaleBlock && gemm.out.cols % kScaleBlock == 0;
}

W8a8Tiling choose_w8a8_tile(const Context& context, const GroupedGemm& gemm, bool rounded_next) {
  const int rows = gemm.grouping.tiles ? gemm.grouping.most_rows : gemm.out.rows;
  const int most_groups = rows > kW8a8GroupTokens ? 2 : 1;
  // An expert's second GEMM has short tiles, so two warpgroups take turns at them.
  if (gemm.grouping.tiles) return {kScaleBlock, gemm.epilogue.gated ? most_groups : 2};
  W8a8Tiling best{.half_rows = 32, .groups = most_groups, .general = true};
  if (needs_general_epilogue(gemm)) return best;

  const int sms = context.properties().multiProcessorCount;
  const double rounding = 2500 + 1e-3 * gemm.out.rows * gemm.out.cols;
  double least = INFINITY;
  for (const int half_rows : kW8a8HalfRows) {
    if (gemm.epilogue.gated && !suits_gate(half_rows, gemm)) continue;
    for (int groups = 1; groups <= most_groups; ++groups) {
      for (int cluster = rows > groups * kW8a8GroupTokens ? 2 : 1; cluster > 0; --cluster) {
        const W8a8Tiling tiling{half_rows, groups, cluster};
        const double time = estimate_nanoseconds(sms, tiling, gemm) +
                            (rounded_next && !can_round_output(tiling, gemm) ? rounding : 0);
        if (time >= least) continue;
        least = time;
        best = tiling;
      }
    }
  }
  return best;
}

}  // namespace foveal::cuda
