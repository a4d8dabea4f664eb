#pragma once

#include "backends/cuda/gemm/epilogue.h"
#include "backends/cuda/kernels/packs.h"
#include "backends/cuda/weight_loader.h"

// Grouped GEMMs, in which each row is multiplied by the weight of its group (in MoE, its expert).
// The bits of a result row depend neither on the values of the other rows nor on its place among
// them. A Linear is the case of one group.

namespace foveal::cuda {

/// Rows of one group that a block multiplies together. A tile without rows is no work.
struct alignas(16) RowTile {
  int group;
  int first;  // In `Grouping::rows`.
  int count;
};

/// Which rows each group has, as lists on the device. Without them, one group has all the rows.
struct Grouping {
  const RowTile* tiles = nullptr;
  int tile_count = 0;
  const int* rows = nullptr;  // Rows of the output, by group.
  /// Whether the kernel just before this one writes the lists. If not, that kernel must be a
  /// grouped GEMM over the same lists, and weights are read while it still runs.
  bool fresh = false;
  int most_rows = 0;  // In a group.
  int tile_rows = 0;  // The most in a tile.
};

/// out[i] = epilogue(in[i / fan_out] × the weight of i's groupᵀ).
struct GroupedGemm {
  WeightStack weights;  // One for each group, and none written by work that is still enqueued.
  Epilogue epilogue;
  Grouping grouping;
  Matrix in;
  int fan_out = 1;
  Matrix out;

  FOVEAL_HOST_DEVICE int weight_rows() const { return epilogue.gated ? 2 * out.cols : out.cols; }
  /// The weight, where there is just one and it is not FP8.
  Matrix dense_weight() const {
    return {const_cast<void*>(weights.values), in.dtype, weight_rows(), weights.cols, weights.cols};
  }
  int tile_count(int tile_rows) const {
    return grouping.tiles ? grouping.tile_count : ceil_div(out.rows, tile_rows);
  }
};

/// Whether `in` has the alignment and width that the GEMV and the grouped kernels need.
inline bool suits_grouped_gemm(const Matrix& in) {
  return holds_packs(in) && in.cols % kScaleBlock == 0;
}

/// The most rows in a listed RowTile: for grouped_skinny, and for grouped_sm80 and grouped_sm90.
inline constexpr int kSkinnyTileRows = 8;
inline constexpr int kLargeTileRows = 128;

}  // namespace foveal::cuda
