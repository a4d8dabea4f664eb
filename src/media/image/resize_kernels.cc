#include "media/image/resize_kernels.h"

#include <algorithm>
#include <cstring>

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

using D8 = hn::ScalableTag<uint8_t>;
using D16 = hn::Repartition<int16_t, D8>;
using D32 = hn::Repartition<int32_t, D8>;

/// The running sums for a quarter of a vector of bytes.
struct Sum {
  hn::Vec<D32> high;
  hn::Vec<D32> low;
};

HWY_INLINE hn::Vec<D16> broadcast_pair(const int16_t* pair) {
  int32_t both = 0;
  std::memcpy(&both, pair, sizeof both);
  return hn::BitCast(D16(), hn::Set(D32(), both));
}

/// `pairs` holds each byte of one line beside the same byte of the next.
HWY_INLINE void add_pairs(hn::Vec<D8> pairs, hn::Vec<D16> high, hn::Vec<D16> low, Sum& first,
                          Sum& second) {
  const auto lower = hn::BitCast(D16(), hn::InterleaveLower(D8(), pairs, hn::Zero(D8())));
  const auto upper = hn::BitCast(D16(), hn::InterleaveUpper(D8(), pairs, hn::Zero(D8())));
  first.high = hn::Add(first.high, hn::WidenMulPairwiseAdd(D32(), lower, high));
  first.low = hn::Add(first.low, hn::WidenMulPairwiseAdd(D32(), lower, low));
  second.high = hn::Add(second.high, hn::WidenMulPairwiseAdd(D32(), upper, high));
  second.low = hn::Add(second.low, hn::WidenMulPairwiseAdd(D32(), upper, low));
}

HWY_INLINE hn::Vec<D32> whole_part(const Sum& sum) {
  return hn::ShiftRight<kWeightBits>(
      hn::Add(hn::ShiftLeft<WeightPair::kLowBits>(sum.high), sum.low));
}

void mix_lines(const uint8_t* lines, size_t bytes, size_t count, const WeightPair* weights,
               uint8_t* out) {
  const size_t step = hn::Lanes(D8());
  if (bytes < step) {
    for (size_t at = 0; at < bytes; ++at) {
      int32_t sum = kHalf;
      for (size_t i = 0; i < count; ++i) sum += lines[i * bytes + at] * weights[i / 2].get(i % 2);
      out[at] = std::clamp(sum >> kWeightBits, 0, 255);
    }
    return;
  }
  for (size_t next = 0; next < bytes; next += step) {
    // The last step moves back to end with the line, and writes some bytes again.
    const size_t at = std::min(next, bytes - step);
    Sum sum0{hn::Zero(D32()), hn::Set(D32(), kHalf)}, sum1 = sum0, sum2 = sum0, sum3 = sum0;
    const WeightPair* pair = weights;
    for (size_t i = 0; i < count; i += 2, ++pair) {
      const uint8_t* line = lines + i * bytes + at;
      const auto even = hn::LoadU(D8(), line);
      const auto odd = hn::LoadU(D8(), i + 1 < count ? line + bytes : line);
      const auto high = broadcast_pair(pair->high);
      const auto low = broadcast_pair(pair->low);
      add_pairs(hn::InterleaveLower(D8(), even, odd), high, low, sum0, sum1);
      add_pairs(hn::InterleaveUpper(D8(), even, odd), high, low, sum2, sum3);
    }
    // On every target built, packing works within blocks of 16 bytes, as the interleaving did.
    const auto lower = hn::ReorderDemote2To(D16(), whole_part(sum0), whole_part(sum1));
    const auto upper = hn::ReorderDemote2To(D16(), whole_part(sum2), whole_part(sum3));
    hn::StoreU(hn::ReorderDemote2To(D8(), lower, upper), D8(), out + at);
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

void mix_lines(const uint8_t* lines, size_t bytes, size_t count, const WeightPair* weights,
               uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(mix_lines)(lines, bytes, count, weights, out);
}

void transpose_bytes(const uint8_t* from, size_t from_stride, size_t rows, size_t columns,
                     uint8_t* to, size_t to_stride) {
  HWY_DYNAMIC_DISPATCH(transpose_bytes)(from, from_stride, rows, columns, to, to_stride);
}

}  // namespace foveal::image
#endif
