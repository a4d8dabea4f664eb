#pragma once

#include <cstddef>
#include <cstdint>
#include <set>

#include "backends/cuda/runtime/context.h"
#include "base/types.h"
#include "ops/matrix.h"
#include "ops/weight_format.h"

namespace foveal::cuda {

/// Activations rounded to FP8 as `round_activations` (ops/fp8.h) defines it. The E4M3 values come
/// first, row-major and padded with zeros to whole groups of kScaleBlock channels. The scales
/// follow, group by group, so that one copy brings those of consecutive tokens. A GEMM may read
/// as far as if the rows filled its last tile: that is under twice their values' bytes.
struct RoundedRows {
  uint8_t* values = nullptr;  // Null if there are none.
  int rows = 0;
  int cols = 0;  // With the padding.

  RoundedRows() = default;
  /// For the values of `matrix`, in `memory` that starts on 16 bytes.
  FOVEAL_HOST_DEVICE RoundedRows(const void* memory, const Matrix& matrix)
      : values(static_cast<uint8_t*>(const_cast<void*>(memory))),
        rows(matrix.rows),
        cols(round_up(matrix.cols, kScaleBlock)) {}

  FOVEAL_HOST_DEVICE int scale_stride() const { return round_up(rows, 4); }
  FOVEAL_HOST_DEVICE uint8_t* row(int64_t index) const { return values + index * cols; }
  FOVEAL_HOST_DEVICE float* scales(int group) const {
    return reinterpret_cast<float*>(row(rows)) + int64_t{group} * scale_stride();
  }

  static size_t bytes(int rows, int cols) {
    return size_t{1} * round_up(rows, 128) * ceil_div(cols, kScaleBlock) *
           (kScaleBlock + sizeof(float));
  }
};

/// Where a back end keeps the rounded input of its next W8A8 op. The op before may fill it on its
/// way (`place_for`), and sets `Matrix::rounded` if so. Otherwise a kernel of its own does.
class RoundedInput {
 public:
  explicit RoundedInput(Context& context) : context_(context) {}

  /// Each W8A8 op states its largest input when it is made. `allocate` follows them.
  void expect(int max_rows, int cols);
  void allocate();

  /// Where the op that writes `out` should also put its rounded form. It has no values if that
  /// would be wasted, since no W8A8 op takes this width. Widths with padding are left to `of`.
  RoundedRows place_for(const Matrix& out) const;

  /// The rounded form of `in`. It enqueues the rounding unless `in.rounded` is set.
  RoundedRows of(const Matrix& in) const;

 private:
  Context& context_;
  std::set<int> widths_;
  size_t expected_bytes_ = 0;
  size_t bytes_ = 0;
  Buffer memory_;
};

void prepare_rounding(Context& context);

/// Rounds 16-bit rows of any alignment.
void run_rounding(const Context& context, const Matrix& from, const RoundedRows& to);

}  // namespace foveal::cuda
