#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/context.h"
#include "ops/weight.h"

namespace foveal::cpu {

/// Weight matrices of one shape, packed for Matmul, in the model's type or as FP8. Each panel holds
/// kPanel weight rows; the last is padded with zeros. The panels of a gated weight's two halves
/// alternate, so a gate lies beside its up row.
class PackedWeight {
 public:
  /// Reads the matrices, on every thread.
  PackedWeight(Context& context, std::span<const Weight> matrices, bool gated);

  bool is_fp8() const { return !scales_.empty(); }

  /// The rows of a matrix, or of one half if it is gated.
  int outputs() const { return outputs_; }
  int depth() const { return depth_; }
  int panels() const { return halves_ * ceil_div(outputs_, kPanel); }

  /// The address of a panel's kPanel values for input channel `step`.
  std::byte* at(int64_t matrix, int panel, int step = 0) const {
    return memory_.get() + ((matrix * panels() + panel) * depth_ + step) * kPanel * element_bytes_;
  }

  /// The scale of an FP8 panel at `step`, followed by those of the next panels. It is NaN if any
  /// value that it scales is.
  const float* scales_at(int64_t matrix, int panel, int step) const {
    return &scales_[scale_index(matrix, panel, step)];
  }

  /// One value for each row of a matrix, or none for zeros, in the order of the panels' columns.
  std::vector<float> in_panel_order(const std::vector<float>& values) const;

  /// One row of a single matrix that is neither gated nor FP8.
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
    return (matrix * depth_ + step) / kScaleBlock * panels() + panel;
  }

  /// The weight rows in `count` panels of one half.
  Rows rows_of(int first_panel, int count = 1) const;

  void pack_values(const Kernels& kernels, const Slab& slab, float* scratch) const;
  void pack_codes(const Slab& slab, uint8_t* scratch);
  void fill_panel(const void* rows, std::byte* panel) const;

  DType dtype_;
  int64_t element_bytes_;
  int halves_;
  int outputs_;
  int depth_;
  Buffer memory_;
  std::vector<float> scales_;  // [matrices][depth / kScaleBlock][panels]
};

}  // namespace foveal::cpu
