#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/cpu/context.h"
#include "ops/weight.h"

namespace foveal::cpu {

/// A weight in the model's type, as panels of kPanel of its rows each; the last is padded with
/// zeros. The panels of a gated weight's two halves alternate, so a gate lies beside its partner.
class PackedWeight {
 public:
  /// Reads the weight, on every thread.
  PackedWeight(Context& context, const Weight& weight, bool gated);

  /// Of one half, if gated.
  int outputs() const { return outputs_; }
  int depth() const { return depth_; }
  int panels() const { return halves_ * ceil_div(outputs_, kPanel); }

  /// Step `step` of a panel's depth.
  std::byte* at(int64_t panel, int step = 0) const {
    return memory_.get() + (panel * depth_ + step) * kPanel * size_of(dtype_);
  }

  /// One value for each row of the weight, or none for zeros, in the order of the panels' columns.
  std::vector<float> in_panel_order(const std::vector<float>& values) const;

  /// One row of an ungated weight.
  void read_row(int row, float* to) const;

 private:
  struct Rows {
    int first;
    int count;
  };

  Rows rows_of(int panel) const;
  void pack(const Kernels& kernels, const Weight& rows, float* scratch, std::byte* panel) const;

  DType dtype_;
  int halves_;
  int outputs_;
  int depth_;
  Buffer memory_;
};

}  // namespace foveal::cpu
