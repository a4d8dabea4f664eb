#pragma once

#include <cstdint>

namespace foveal {

/// Whether a GPU keeps a buffer to dequantize a Linear's 4-bit weight into. One as tall as a
/// vocabulary has none: it would take more memory than quantizing the weight saves.
constexpr bool four_bit_weight_has_buffer(int64_t rows, bool gated) {
  return gated || rows < 65536;
}

}  // namespace foveal
