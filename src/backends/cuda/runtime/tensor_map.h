#pragma once

#include <cuda.h>

#include "ops/matrix.h"

namespace foveal::cuda {

/// Bytes in a row of a box.
inline constexpr int kBoxBytes = 128;

/// Describes a 16-bit matrix to the copy engine of sm_90 and later, which then moves boxes of
/// `rows` rows into shared memory, swizzled over 128 bytes, with zeros for what lies outside the
/// matrix. Its rows must start on 16 bytes.
CUtensorMap map_boxes(const Matrix& matrix, int rows);

}  // namespace foveal::cuda
