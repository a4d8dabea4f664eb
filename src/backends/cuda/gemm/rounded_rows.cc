#include "backends/cuda/gemm/rounded_rows.h"

#include <algorithm>

#include "base/error.h"

namespace foveal::cuda {

void RoundedInput::expect(int max_rows, int cols) {
  widths_.insert(cols);
  expected_bytes_ = std::max(expected_bytes_, RoundedRows::bytes(max_rows, cols));
  prepare_rounding(context_);
}

void RoundedInput::allocate() {
  if (expected_bytes_ <= bytes_) return;
  context_.synchronize();
  memory_.reset();
  bytes_ = 0;
  memory_ = context_.allocate(expected_bytes_);
  bytes_ = expected_bytes_;
}

RoundedRows RoundedInput::place_for(const Matrix& out) const {
  const bool useful = out.cols % kScaleBlock == 0 && widths_.contains(out.cols) &&
                      RoundedRows::bytes(out.rows, out.cols) <= bytes_;
  return useful ? RoundedRows(memory_.get(), out) : RoundedRows();
}

RoundedRows RoundedInput::of(const Matrix& in) const {
  if (in.rounded != nullptr) return {in.rounded, in};
  FOVEAL_CHECK(RoundedRows::bytes(in.rows, in.cols) <= bytes_);
  const RoundedRows rounded(memory_.get(), in);
  run_rounding(context_, in, rounded);
  return rounded;
}

}  // namespace foveal::cuda
