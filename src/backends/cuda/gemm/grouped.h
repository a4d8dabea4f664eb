#pragma once

#include "backends/cuda/gemm/epilogue.h"
#include "backends/cuda/runtime/context.h"
#include "backends/cuda/weight_loader.h"

// Grouped products, in which each row is multiplied by the weight of its group. The bits of a
// row's result do not depend on the values of the other rows, nor on its place among them.

namespace foveal::cuda {

/// Rows of one group that a block multiplies together. A tile without rows is no work.
struct alignas(16) RowTile {
  int group;
  int first;  // In `Grouping::rows`.
  int count;
};

/// Lists on the device. Without them there is one group, which has all the rows of the output.
struct Grouping {
  const RowTile* tiles = nullptr;
  int tile_count = 0;
  const int* rows = nullptr;  // Rows of the output, by group.
  /// The kernel just before this one writes the lists. If not, that kernel must be a grouped
  /// product over them, and weights are read while it still runs.
  bool fresh = false;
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
  int tile_count(int tile_rows) const {
    return grouping.tiles ? grouping.tile_count : ceil_div(out.rows, tile_rows);
  }
};

/// Whether `in` has the alignment and width that the input of a product needs.
bool suits_grouped_gemm(const Matrix& in);

/// The most rows in a listed tile of each kernel.
inline constexpr int kStreamedTileRows = 8;
inline constexpr int kPipelinedTileRows = 128;

/// For few rows in a group, where reading the weights is all the cost.
void prepare_grouped_skinny(Context& context);
void run_grouped_skinny(const Context& context, const GroupedGemm& gemm);

/// For many. It takes no bias, an activation only with a gate, and only an `out` that is aligned
/// and has the type of `in`.
void prepare_grouped_sm80(Context& context);
bool suits_grouped_sm80(const GroupedGemm& gemm);
void run_grouped_sm80(const Context& context, const GroupedGemm& gemm);

}  // namespace foveal::cuda
