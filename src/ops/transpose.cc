#include "ops/transpose.h"

#include <cstddef>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace foveal {
namespace {

using SixteenBytes = uint8_t __attribute__((vector_size(16)));

/// The elements of one half of `a` and of `b`, in turn.
template <int kSize, int kHalf, size_t... kByte>
SixteenBytes interleaved(SixteenBytes a, SixteenBytes b, std::index_sequence<kByte...>) {
  return __builtin_shufflevector(
      a, b, (kByte / kSize % 2 * 16 + kHalf * 8 + kByte / kSize / 2 * kSize + kByte % kSize)...);
}

/// Transposes a square whose rows are 16 bytes, by perfect shuffles of its elements.
template <int kSize>
void transpose_square(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step) {
  constexpr int kSide = 16 / kSize;
  constexpr std::make_index_sequence<16> kBytes;
  SixteenBytes rows[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) std::memcpy(&rows[i], from + i * from_step, 16);
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
    SixteenBytes mixed[kSide];
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = interleaved<kSize, 0>(rows[i], rows[i + kSide / 2], kBytes);
      mixed[2 * i + 1] = interleaved<kSize, 1>(rows[i], rows[i + kSide / 2], kBytes);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) rows[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) std::memcpy(to + i * to_step, &rows[i], 16);
}

template <int kSize>
void transpose_elements(const Transposition& job) {
  constexpr int kSide = 16 / kSize;
  const auto from = [&](int64_t row, int64_t col) {
    return static_cast<const std::byte*>(job.from) + (row * job.from_stride + col) * kSize;
  };
  const auto to = [&](int64_t row, int64_t col) {
    return static_cast<std::byte*>(job.to) + (col * job.to_stride + row) * kSize;
  };
  const int64_t whole_rows = job.rows / kSide * kSide;
  const int64_t whole_cols = job.cols / kSide * kSide;
  for (int64_t col = 0; col < whole_cols; col += kSide) {
    for (int64_t row = 0; row < whole_rows; row += kSide) {
      transpose_square<kSize>(from(row, col), job.from_stride * kSize, to(row, col),
                              job.to_stride * kSize);
    }
  }
  for (int64_t row = 0; row < job.rows; ++row) {
    for (int64_t col = row < whole_rows ? whole_cols : 0; col < job.cols; ++col) {
      std::memcpy(to(row, col), from(row, col), kSize);
    }
  }
}

}  // namespace

void transpose(const Transposition& job) {
  if (job.element_bytes == 1) return transpose_elements<1>(job);
  if (job.element_bytes == 2) return transpose_elements<2>(job);
  FOVEAL_CHECK(job.element_bytes == 4);
  transpose_elements<4>(job);
}

}  // namespace foveal
