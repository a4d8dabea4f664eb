#pragma once

#include "tests/backends/weighted_ops.h"

namespace foveal {

/// A GEMM with FP8 activations, for which the op before it may round its output. Make it before
/// `finish_loading`. It does nothing where the back end or the width allows no such GEMM.
class RoundingProbe {
 public:
  RoundingProbe(Backend& backend, int max_rows, int cols) : backend_(backend) {
    if (!backend.traits().fp8_activations || cols % kScaleBlock != 0) return;
    gemm_ = backend.make<Linear>(
        {.weight = fp8_weight(9, kScaleBlock, cols).with_fp8_activations(), .max_rows = max_rows});
  }

  /// Expects the GEMM to give the same bits from the rounded form of `out` as from `out` itself.
  /// Returns whether there was such a form.
  bool check(Matrix out) const {
    if (out.rounded == nullptr || !gemm_) return false;
    const DeviceMatrix fused(backend_, DType::kFloat32, out.rows, kScaleBlock);
    const DeviceMatrix apart(backend_, DType::kFloat32, out.rows, kScaleBlock);
    gemm_->run(out, fused.view());
    out.rounded = nullptr;
    gemm_->run(out, apart.view());
    EXPECT_TRUE(is_close(fused.read(), apart.read(), {})) << "the op rounds unlike the GEMM";
    return true;
  }

 private:
  Backend& backend_;
  std::unique_ptr<Linear> gemm_;
};

}  // namespace foveal
