#pragma once

// What the tests of FP8 products and of experts share.

#include <cmath>
#include <cstdio>
#include <stdexcept>

#include "base/file.h"
#include "ops/fp8.h"
#include "tests/backends/harness.h"

namespace foveal {

/// Its products with unit inputs have a variance of about 1.
inline Weight unit_weight(uint64_t seed, int rows, int cols) {
  return random_weight(seed, rows, cols, 0, kUnitSpread / std::sqrt(static_cast<float>(cols)));
}

/// Random codes, with the scales of `unit_weight` times `factor(block row, block column)`.
inline Weight fp8_weight(uint64_t seed, int rows, int cols,
                         const std::function<float(int, int)>& factor = nullptr) {
  const int across = cols / kScaleBlock;
  std::vector<float> scales;
  scales.reserve(rows / kScaleBlock * across);
  for (int i = 0; i < rows / kScaleBlock * across; ++i) {
    scales.push_back(kUnitSpread / kLargestE4m3 / std::sqrt(static_cast<float>(cols)) *
                     (0.5f + random_uniform(seed, i)) *
                     (factor ? factor(i / across, i % across) : 1));
  }
  return Weight::block_fp8(random_weight(seed, rows, cols, 0, kLargestE4m3),
                           {scales, rows / kScaleBlock, across});
}

/// `bytes` at an odd offset in a file.
inline StoredValues in_file(const std::vector<uint8_t>& bytes, DType dtype) {
  std::FILE* stream = std::tmpfile();
  if (stream == nullptr) throw std::runtime_error("cannot make a temporary file");
  std::fputs("odd", stream);
  EXPECT_EQ(std::fwrite(bytes.data(), 1, bytes.size(), stream), bytes.size());
  std::fflush(stream);
  auto file = std::make_shared<const File>(fmt::format("/proc/self/fd/{}", fileno(stream)));
  std::fclose(stream);
  return {.file = std::move(file), .offset = 3, .dtype = dtype};
}

/// `weight` in a file, as `dtype`. An FP8 weight stays so, and its scales take that type.
inline Weight in_file(const Weight& weight, DType dtype) {
  std::vector<uint8_t> bytes(weight.size() * (weight.is_fp8() ? 1 : size_of(dtype)));
  weight.is_fp8() ? weight.read_codes(0, weight.rows(), bytes.data())
                  : weight.read(dtype, bytes.data());
  const Weight stored(in_file(bytes, dtype), weight.rows(), weight.cols());
  return weight.is_fp8() ? Weight::block_fp8(stored, in_file(weight.scales(), dtype)) : stored;
}

inline double root_mean_square(const float* values, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += double{values[i]} * values[i];
  return std::sqrt(sum / count);
}

/// For results of typical `size` from float32 sums of `terms` terms, where dequantized weights and
/// the values between products may be rounded to `activation_type`. A rounding has a deviation of
/// 0.42 roundoffs, and the eight on the way through an expert have 1.2: this allows six times that.
/// Results too small for any model to notice may be flushed to zero.
inline Tolerance rounding_tolerance(double size, int terms, DType activation_type) {
  return {
      .absolute =
          size * (8 * roundoff(activation_type) + (terms + 64) * roundoff(DType::kFloat32)) + 1e-18,
      .relative = 4 * roundoff(activation_type)};
}

}  // namespace foveal
