#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/dtype.h"

namespace foveal {

/// A row-major view of device memory. Rows are tokens and columns are channels. Any size, stride
/// and element alignment is valid; back ends are fastest when rows start on 16 bytes.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  int rows = 0;
  int cols = 0;
  int64_t stride = 0;  // Elements from one row to the next.
  /// Null, or the same values already rounded for a GEMM with FP8 activations, in the back end's
  /// own layout. See `Norm::add_and_round`.
  const void* rounded = nullptr;

  std::byte* at(int64_t row, int64_t col = 0) const {
    return static_cast<std::byte*>(data) + (row * stride + col) * size_of(dtype);
  }
  Matrix row_range(int first, int count) const { return {at(first), dtype, count, cols, stride}; }
  Matrix col_range(int first, int count) const {
    return {at(0, first), dtype, rows, count, stride};
  }

  /// The first row, `count` times over, to be read.
  Matrix repeated_row(int count) const { return {data, dtype, count, cols, 0}; }

  /// Each `count` consecutive rows as one. The rows must be contiguous.
  Matrix joined_rows(int count) const {
    return {data, dtype, rows / count, cols * count, stride * count};
  }
};

/// An array that the host wrote and has uploaded: the host copy is valid during the call that
/// takes it, and the device copy while the enqueued work runs.
template <class T>
struct Mirrored {
  std::span<const T> host;
  const T* device = nullptr;
};

}  // namespace foveal
