#pragma once

#include <cuda.h>

#include "ops/matrix.h"

namespace foveal::cuda {

/// Bytes in a row of a box, the rectangle that one TMA copy moves.
inline constexpr int kBoxBytes = 128;

/// The TMA descriptor of a 16-bit matrix, whose rows must start on 16 bytes. TMA then moves boxes
/// of `rows` rows into shared memory, with the 128-byte swizzle and zeros outside the matrix.
CUtensorMap make_tensor_map(const Matrix& matrix, int rows);

/// The same for `rows` contiguous rows of `row_bytes`, without a swizzle. Its elements have 8
/// bytes, so that a box may be 2 KiB wide.
CUtensorMap make_plain_tensor_map(void* data, int64_t rows, int64_t row_bytes, int box_rows,
                                  int box_bytes);

}  // namespace foveal::cuda
