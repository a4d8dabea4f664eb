#include "media/image/resize_kernels.h"

#include <algorithm>

// Wider vectors gain little here, so only AVX2 is built beside the baseline.
#define HWY_DISABLED_TARGETS ~(HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "media/image/resize_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace foveal::image::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int32_t kHalf = 1 << (kWeightBits - 1);
constexpr size_t kBlock = 16;

void mix_lines(const uint8_t* lines, size_t bytes, std::span<const int32_t> weights, uint8_t* out) {
  const hn::ScalableTag<int32_t> d32;
  const hn::Repartition<int16_t, decltype(d32)> d16;
  const hn::Repartition<uint8_t, decltype(d32)> d8;
  const hn::Rebind<uint8_t, decltype(d32)> quarter;
  const size_t lanes = hn::Lanes(d32);
  const size_t step = 4 * lanes;
  if (bytes < step) {
    for (size_t at = 0; at < bytes; ++at) {
      int32_t sum = kHalf;
      for (size_t i = 0; i < weights.size(); ++i) sum += lines[i * bytes + at] * weights[i];
      out[at] = std::clamp(sum >> kWeightBits, 0, 255);
    }
    return;
  }
  for (size_t next = 0; next < bytes; next += step) {
    // The last step moves back to end with the line, and writes some bytes again.
    const size_t at = std::min(next, bytes - step);
    auto sum0 = hn::Set(d32, kHalf), sum1 = sum0, sum2 = sum0, sum3 = sum0;
    for (size_t i = 0; i < weights.size(); ++i) {
      const uint8_t* line = lines + i * bytes + at;
      const auto weight = hn::Set(d32, weights[i]);
      sum0 = hn::MulAdd(hn::PromoteTo(d32, hn::LoadU(quarter, line)), weight, sum0);
      sum1 = hn::MulAdd(hn::PromoteTo(d32, hn::LoadU(quarter, line + lanes)), weight, sum1);
      sum2 = hn::MulAdd(hn::PromoteTo(d32, hn::LoadU(quarter, line + 2 * lanes)), weight, sum2);
      sum3 = hn::MulAdd(hn::PromoteTo(d32, hn::LoadU(quarter, line + 3 * lanes)), weight, sum3);
    }
    const auto low = hn::OrderedDemote2To(d16, hn::ShiftRight<kWeightBits>(sum0),
                                          hn::ShiftRight<kWeightBits>(sum1));
    const auto high = hn::OrderedDemote2To(d16, hn::ShiftRight<kWeightBits>(sum2),
                                           hn::ShiftRight<kWeightBits>(sum3));
    hn::StoreU(hn::OrderedDemote2To(d8, low, high), d8, out + at);
  }
}

/// Interleaving row i with row i + 8, four times over, transposes 16 rows of 16 bytes.
HWY_INLINE void transpose_block(const uint8_t* from, size_t from_stride, uint8_t* to,
                                size_t to_stride) {
  const hn::Full128<uint8_t> d;
  hn::Vec128<uint8_t> rows[2][kBlock];
  HWY_UNROLL(16)
  for (size_t i = 0; i < kBlock; ++i) rows[0][i] = hn::LoadU(d, from + i * from_stride);
  HWY_UNROLL(4)
  for (int round = 0; round < 4; ++round) {
    const auto* before = rows[round % 2];
    auto* after = rows[1 - round % 2];
    HWY_UNROLL(8)
    for (size_t i = 0; i < kBlock / 2; ++i) {
      after[2 * i] = hn::InterleaveLower(d, before[i], before[i + kBlock / 2]);
      after[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + kBlock / 2]);
    }
  }
  HWY_UNROLL(16)
  for (size_t i = 0; i < kBlock; ++i) hn::StoreU(rows[0][i], d, to + i * to_stride);
}

void transpose_bytes(const uint8_t* from, size_t from_stride, size_t rows, size_t columns,
                     uint8_t* to, size_t to_stride) {
  if (rows < kBlock || columns < kBlock) {
    for (size_t y = 0; y < rows; ++y) {
      for (size_t x = 0; x < columns; ++x) to[x * to_stride + y] = from[y * from_stride + x];
    }
    return;
  }
  for (size_t top = 0; top < rows; top += kBlock) {
    const size_t y = std::min(top, rows - kBlock);
    for (size_t left = 0; left < columns; left += kBlock) {
      const size_t x = std::min(left, columns - kBlock);
      transpose_block(from + y * from_stride + x, from_stride, to + x * to_stride + y, to_stride);
    }
  }
}

}  // namespace
}  // namespace foveal::image::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::image {

HWY_EXPORT(mix_lines);
HWY_EXPORT(transpose_bytes);

void mix_lines(const uint8_t* lines, size_t bytes, std::span<const int32_t> weights, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(mix_lines)(lines, bytes, weights, out);
}

void transpose_bytes(const uint8_t* from, size_t from_stride, size_t rows, size_t columns,
                     uint8_t* to, size_t to_stride) {
  HWY_DYNAMIC_DISPATCH(transpose_bytes)(from, from_stride, rows, columns, to, to_stride);
}

}  // namespace foveal::image
#endif
