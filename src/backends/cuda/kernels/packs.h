#pragma once

#include <cstdint>

#include "ops/matrix.h"

namespace foveal::cuda {

/// A pack is the elements that a thread moves in one vectorized access, where rows are aligned.
inline constexpr int kPackWidth = 8;

/// Whether every row of `matrix` is a whole number of aligned packs.
inline bool holds_packs(const Matrix& matrix) {
  return reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 && matrix.stride % kPackWidth == 0 &&
         matrix.cols % kPackWidth == 0;
}

}  // namespace foveal::cuda
