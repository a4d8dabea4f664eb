#pragma once

#include <cuda.h>

#include "ops/matrix.h"

namespace foveal::cuda {

/// Bytes in a row of a box, the rectangle that one TMA copy moves.
inline constexpr int kBoxBytes = 128;

/// The TMA descriptor of a 16-bit matrix, whose rows must start on 16 bytes. TMA then moves boxes
/// of `rows` rows into shared memory, with the 128-byte swizzle and zeros outside the matrix.
CUtensorMap make_tensor_map(const Matrix& matrix, int rows);

}  // namespace foveal::cuda
