#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace foveal::image {

/// Weights are fixed-point numbers with this many bits after the point.
inline constexpr int kWeightBits = 22;

/// Sums `weights.size()` lines of `bytes` bytes that follow one another in `lines`, each times its
/// weight, then rounds and clamps. `out` must not overlap them.
void mix_lines(const uint8_t* lines, size_t bytes, std::span<const int32_t> weights, uint8_t* out);

/// Writes a matrix of `rows` by `columns` bytes as one of `columns` by `rows`.
void transpose_bytes(const uint8_t* from, size_t from_stride, size_t rows, size_t columns,
                     uint8_t* to, size_t to_stride);

}  // namespace foveal::image
