#pragma once

#include <cstdint>

#include "layers/formats/stored_matrix.h"

namespace foveal {

/// How a checkpoint packs a matrix of 4-bit values, [rows, cols]. Nibbles fill a byte or a 32-bit
/// word from its low end, and the last word of a run may have some to spare.
enum class NibblePacking {
  kAlongRows,          // [rows, cols / 8] words, or [rows, cols / 2] bytes.
  kAlongRowsTurned,    // [cols / 8, rows] words: GPTQ's weights.
  kDownColumns,        // [rows / 8, cols] words: compressed-tensors' zero points.
  kDownColumnsTurned,  // [cols, rows / 8] words: GPTQ's zero points.
  kAwq,                // The same, where a word holds rows 0, 2, 4, 6, 1, 3, 5 and 7.
};

/// The shape of such a tensor of words.
Shape packed_shape(NibblePacking packing, int64_t rows, int64_t cols);

/// Such a tensor as the codes of a quantized weight. `packing` is not kDownColumns.
Weight nibble_codes(const TensorSlice& slice, NibblePacking packing, int64_t rows, int64_t cols);

/// Such a tensor as numbers, each plus `offset`. `packing` goes down columns.
Weight nibble_values(const TensorSlice& slice, NibblePacking packing, int64_t rows, int64_t cols,
                     int offset = 0);

}  // namespace foveal
