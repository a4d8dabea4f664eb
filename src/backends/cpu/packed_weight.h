#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/context.h"
#include "ops/weight.h"

namespace foveal::cpu {

/// Weight matrices of one shape, packed for Matmul, in the model's type or quantized. Each panel
/// holds kPanel weight rows; the last is padded with zeros. The panels of a gated weight's two
/// halves alternate, so a gate lies beside its up row.
class PackedWeight {
 public:
  enum class Layout {
    kValues,   // [depth][kPanel], of the model's type.
    kPairs,    // [depth / 2][kPanel][2], of bfloat16, for AMX.
    kFp8,      // [depth][kPanel]
    kNibbles,  // See NibblePanels.
  };

  /// Reads the matrices, on every thread.
  PackedWeight(Context& context, std::span<const Weight> matrices, bool gated);

  Layout layout() const { return layout_; }
  const WeightFormat& format() const { return format_; }

  /// The rows of a matrix, or of one half if it is gated.
  int outputs() const { return outputs_; }
  int depth() const { return depth_; }
  int panels() const { return halves_ * ceil_div(outputs_, kPanel); }

  int64_t panel_bytes() const { return panel_bytes_; }

  /// The address of a panel's values for input channel `step`, which begins a pair or a word.
  std::byte* at(int64_t matrix, int panel, int step = 0) const {
    return memory_.get() + (matrix * panels() + panel) * panel_bytes_ + step * step_bytes_;
  }

  NibblePanels nibbles_at(int64_t matrix, int panel) const {
    return {format_, at(matrix, panel), at(matrix, panel, padded_depth_), panel_bytes_};
  }

  /// The scales of the rows of a panel, followed by those of the next panels; or null for none.
  const float* row_scales_at(int64_t matrix, int panel) const {
    return row_scales_.empty() ? nullptr : &row_scales_[(matrix * panels() + panel) * kPanel];
  }

  /// The scale of an FP8 panel at `step`, followed by those of the next panels. It is NaN if any
  /// value that it scales is.
  const float* scales_at(int64_t matrix, int panel, int step) const {
    return &scales_[scale_index(matrix, panel, step)];
  }

  /// One value for each row of a matrix, or none for zeros, in the order of the panels' columns.
  std::vector<float> in_panel_order(const std::vector<float>& values) const;

  /// One row of a single matrix that is neither gated nor quantized.
  void read_row(int row, float* to) const;

 private:
  struct Rows {
    int first;
    int count;
  };

  /// Consecutive rows of one half of a matrix, which are read at once.
  struct Slab {
    int matrix;
    int first_panel;
    Weight rows;
  };

  int64_t scale_index(int64_t matrix, int panel, int step) const {
    return (matrix * ceil_div(depth_, kScaleBlock) + step / kScaleBlock) * panels() + panel;
  }

  int panel_of(const Slab& slab, int64_t row) const {
    return slab.first_panel + static_cast<int>(row) / kPanel * halves_;
  }

  float& row_scale_of(const Slab& slab, int64_t row) {
    return row_scales_[(int64_t{slab.matrix} * panels() + panel_of(slab, row)) * kPanel +
                       row % kPanel];
  }

  /// The weight rows in `count` panels of one half.
  Rows rows_of(int first_panel, int count = 1) const;

  void pack_values(const Kernels& kernels, const Slab& slab, float* scratch) const;
  void pack_codes(const Slab& slab, uint8_t* scratch) const;
  void pack_fp8_scales(const Slab& slab);
  void pack_nibble_factors(const Kernels& kernels, const Slab& slab);
  void pack_row_scales(const Slab& slab);

  /// From kPanel consecutive rows of `row_bytes`.
  void fill_panel(const void* rows, int64_t row_bytes, std::byte* panel) const;

  DType dtype_;
  WeightFormat format_;
  Layout layout_;
  int64_t step_bytes_;  // Of one input channel in a panel.
  int halves_;
  int outputs_;
  int depth_;
  int padded_depth_;  // Zeros fill a panel up to here.
  int64_t panel_bytes_;
  Buffer memory_;
  std::vector<float> scales_;      // [matrices][depth / kScaleBlock][panels]
  std::vector<float> row_scales_;  // [matrices][panels][kPanel]
};

}  // namespace foveal::cpu
