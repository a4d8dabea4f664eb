#pragma once

#include <cstddef>
#include <cstdint>

namespace foveal::image {

/// Weights are fixed-point numbers with this many bits after the point.
inline constexpr int kWeightBits = 22;

/// The weights of two neighbouring lines. Each is split as `(high << kLowBits) + low`, because
/// vector units multiply and add pairs of 16-bit numbers much faster than single 32-bit ones.
struct WeightPair {
  static constexpr int kLowBits = 8;

  int16_t high[2] = {};
  int16_t low[2] = {};

  void set(size_t index, int32_t weight) {
    high[index] = static_cast<int16_t>(weight >> kLowBits);
    low[index] = static_cast<int16_t>(weight & ((1 << kLowBits) - 1));
  }

  int32_t get(size_t index) const { return high[index] * (1 << kLowBits) + low[index]; }
};

/// Sums `count` lines of `bytes` bytes that follow one another in `lines`, each times its weight,
/// then rounds and clamps. An odd `count` ends with a zero weight. `out` must not overlap `lines`.
void mix_lines(const uint8_t* lines, size_t bytes, size_t count, const WeightPair* weights,
               uint8_t* out);

/// Writes a matrix of `rows` by `columns` bytes as one of `columns` by `rows`.
void transpose_bytes(const uint8_t* from, size_t from_stride, size_t rows, size_t columns,
                     uint8_t* to, size_t to_stride);

}  // namespace foveal::image
