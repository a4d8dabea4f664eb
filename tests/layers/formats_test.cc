// Back ends read a weight in pieces of their own choosing, on many threads. The parity tests hold
// whole weights to the quantizers' libraries.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "base/parallel.h"
#include "layers/formats/at_load.h"
#include "layers/formats/nibbles.h"
#include "ops/fp8.h"

namespace foveal {
namespace {

int nibble_at(int64_t row, int64_t col) { return random_bits(row, col) & 15; }

StoredTensor packed_tensor(NibblePacking packing, int64_t rows, int64_t cols) {
  constexpr int kAwqPlaces[] = {0, 4, 1, 5, 2, 6, 3, 7};
  const Shape shape = packed_shape(packing, rows, cols);
  std::vector<uint32_t> words(shape[0] * shape[1]);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) {
      const uint32_t nibble = nibble_at(row, col);
      if (packing == NibblePacking::kAwq) {
        words[col * shape[1] + row / 8] |= nibble << 4 * kAwqPlaces[row % 8];
      } else {
        const bool turned = packing == NibblePacking::kAlongRowsTurned;
        words[turned ? col / 8 * shape[1] + row : row * shape[1] + col / 8] |= nibble
                                                                               << col % 8 * 4;
      }
    }
  }
  std::FILE* stream = std::tmpfile();
  EXPECT_EQ(std::fwrite(words.data(), sizeof words[0], words.size(), stream), words.size());
  std::fflush(stream);
  auto file = std::make_shared<const File>(fmt::format("/proc/self/fd/{}", fileno(stream)));
  std::fclose(stream);
  return {.file = file, .shape = shape, .type_name = "I32"};
}

TEST(Nibbles, AnyThreadReadsAnyRowsAndGroupsOfEachPacking) {
  constexpr int kRows = 1100;  // Together more than one band of a buffer.
  constexpr int kCols = 2084;
  for (const NibblePacking packing :
       {NibblePacking::kAlongRows, NibblePacking::kAlongRowsTurned, NibblePacking::kAwq}) {
    const StoredTensor tensor = packed_tensor(packing, kRows, kCols);
    const Weight weight =
        Weight::quantized(WeightFormat::int4(32, WeightFormat::Scale::kFloat16, false),
                          nibble_codes({&tensor, 0, tensor.shape}, packing, kRows, kCols),
                          {.scales = {RandomValues{}, kRows, ceil_div(kCols, 32)}});
    in_parallel(4, [&](int thread) {
      for (int piece = thread * 10; piece < thread * 10 + 10; ++piece) {
        const int64_t row = random_bits(1, piece) % kRows;
        const int64_t rows = 1 + random_bits(2, piece) % (kRows - row);
        const int64_t col = random_bits(3, piece) % 60 * 32;
        const int64_t cols = piece % 2 == 0 ? kCols - col : 160;
        std::vector<uint8_t> codes(rows * cols / 2);
        weight.col_range(col, cols).read_codes(row, rows, codes.data());
        int64_t wrong = 0;
        for (int64_t i = 0; i < rows * cols; ++i) {
          wrong += (codes[i / 2] >> i % 2 * 4 & 15) != nibble_at(row + i / cols, col + i % cols);
        }
        EXPECT_EQ(wrong, 0) << "packing " << static_cast<int>(packing) << ", piece " << piece;
      }
    });
  }
}

TEST(QuantizedAtLoad, RoundsAsToE4m3DoesWhicheverIsReadFirst) {
  constexpr int kRows = 150;
  constexpr int kCols = 300;
  std::vector<float> values(size_t{kRows} * kCols);
  for (size_t i = kCols; i < values.size(); ++i) {  // The first row is zeros.
    values[i] = std::ldexp(random_uniform(1, i) - 0.5f, -static_cast<int>(random_bits(2, i) % 20));
  }
  for (const WeightFormat& format : {WeightFormat::row_fp8(), WeightFormat::block_fp8()}) {
    for (const bool codes_first : {false, true}) {
      const Weight weight = quantized_at_load({values, kRows, kCols}, format);
      const Weight& factor = format.row_scales ? weight.row_scales() : weight.scales();
      std::vector<uint8_t> codes(values.size());
      if (codes_first) weight.read_codes(37, 100, codes.data());
      const std::vector<float> scales = factor.to_floats(DType::kFloat32);
      weight.read_codes(0, 37, codes.data());
      weight.read_codes(37, kRows - 37, &codes[size_t{37} * kCols]);

      std::vector<float> largest(scales.size());
      for (size_t i = 0; i < values.size(); ++i) {
        const size_t group = format.row_scales ? i / kCols : i / kCols / 128 * 3 + i % kCols / 128;
        ASSERT_EQ(codes[i], to_e4m3(values[i] / scales[group])) << i;
        largest[group] = std::max(largest[group], std::abs(from_e4m3(codes[i])));
      }
      EXPECT_EQ(std::ranges::count(largest, kLargestE4m3), scales.size() - format.row_scales);
    }
  }
}

}  // namespace
}  // namespace foveal
