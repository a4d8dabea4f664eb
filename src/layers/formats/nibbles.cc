#include "layers/formats/nibbles.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "base/error.h"
#include "base/types.h"
#include "layers/formats/stored_bytes.h"
#include "ops/transpose.h"

namespace foveal {
namespace {

constexpr int64_t kWordNibbles = 8;
constexpr int64_t kWordBytes = 4;

/// The row that each nibble of an AWQ word holds, and the nibble that holds each row.
constexpr std::array kAwqRows{0, 2, 4, 6, 1, 3, 5, 7};
constexpr std::array kAwqNibbles{0, 4, 1, 5, 2, 6, 3, 7};

/// Words are turned in tiles of so many across, which fill a cache line of the result.
constexpr int64_t kTileWords = 16;

StoredBytes bytes_of_slice(const TensorSlice& slice) {
  return {slice.tensor->file, slice.offset, slice.shape[0],
          slice.shape[1] * slice.tensor->element_bytes()};
}

/// Lays out codes as Weight::read_codes does. `tile(first, count)` gives words `first` and on of
/// every row of the region, as [count][region.rows] words that lie `stride` apart.
template <class Tile>
void turn_words(const WeightRegion& region, int64_t stride, uint8_t* to, const Tile& tile) {
  const int64_t words = ceil_div(region.cols, kWordNibbles);
  const int64_t row_bytes = ceil_div<int64_t>(region.cols, 2);
  std::vector<uint8_t> spare(row_bytes == words * kWordBytes ? 0
                                                             : region.rows * words * kWordBytes);
  uint8_t* turned = spare.empty() ? to : spare.data();
  for (int64_t first = 0; first < words; first += kTileWords) {
    const int64_t count = std::min(kTileWords, words - first);
    transpose({.from = tile(first, count),
               .from_stride = stride,
               .to = turned + first * kWordBytes,
               .to_stride = words,
               .rows = count,
               .cols = region.rows,
               .element_bytes = kWordBytes});
  }
  for (int64_t row = 0; !spare.empty() && row < region.rows; ++row) {
    std::memcpy(to + row * row_bytes, &spare[row * words * kWordBytes], row_bytes);
  }
}

void read_turned_codes(BufferedBytes& bytes, const WeightRegion& region, uint8_t* to) {
  const std::shared_ptr<const uint8_t> from =
      bytes.fetch({region.col / kWordNibbles, ceil_div(region.cols, kWordNibbles),
                   region.row * kWordBytes, region.rows * kWordBytes});
  turn_words(region, bytes.stride() / kWordBytes, to,
             [&](int64_t first, int64_t) { return from.get() + first * bytes.stride(); });
}

/// Four words, which the compiler keeps in one vector register.
using FourWords = uint32_t __attribute__((vector_size(16)));

/// Transposes 8 × 8 nibbles in each lane, by swapping ever smaller squares across the diagonal.
void transpose_nibbles(std::array<FourWords, kWordNibbles>& words) {
  const auto swap = [&](int low, int distance, uint32_t mask) {
    const FourWords change = ((words[low] >> (4 * distance)) ^ words[low + distance]) & mask;
    words[low + distance] ^= change;
    words[low] ^= change << (4 * distance);
  };
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) swap(i, 4, 0x0000ffff);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) swap(i / 2 * 4 + i % 2, 2, 0x00ff00ff);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) swap(2 * i, 1, 0x0f0f0f0f);
}

/// Turns `cols` (at most 8) stored runs of `count` AWQ words into one word for each of 8 × `count`
/// rows. `to` has room for `count` rounded up to a multiple of 4.
void gather_awq_words(const uint8_t* from, int64_t stride, int64_t cols, int64_t count,
                      uint32_t* to) {
  for (int64_t first = 0; first < count; first += 4, to += 4 * kWordNibbles) {
    std::array<FourWords, kWordNibbles> words{};
    for (int64_t col = 0; col < cols; ++col) {
      const uint8_t* run = from + col * stride + first * kWordBytes;
      if (first + 4 <= count) {
        std::memcpy(&words[col], run, sizeof(FourWords));
      } else {
        std::memcpy(&words[col], run, (count - first) * kWordBytes);
      }
    }
    transpose_nibbles(words);
#pragma GCC unroll 32
    for (int i = 0; i < 4 * kWordNibbles; ++i)
      to[i / 8 * 8 + kAwqRows[i % 8]] = words[i % 8][i / 8];
  }
}

void read_awq_codes(BufferedBytes& bytes, const WeightRegion& region, uint8_t* to) {
  const int64_t above = region.row % kWordNibbles;
  const int64_t count = ceil_div(above + region.rows, kWordNibbles);
  const std::shared_ptr<const uint8_t> from = bytes.fetch(
      {region.col, region.cols, region.row / kWordNibbles * kWordBytes, count * kWordBytes});
  const int64_t stride = round_up<int64_t>(count, 4) * kWordNibbles + kTileWords;
  std::vector<uint32_t> tile(kTileWords * stride);
  turn_words(region, stride, to, [&](int64_t first, int64_t words) {
    for (int64_t word = 0; word < words; ++word) {
      const int64_t col = (first + word) * kWordNibbles;
      gather_awq_words(from.get() + col * bytes.stride(), bytes.stride(),
                       std::min(kWordNibbles, region.cols - col), count, &tile[word * stride]);
    }
    return &tile[above];
  });
}

}  // namespace

Shape packed_shape(NibblePacking packing, int64_t rows, int64_t cols) {
  switch (packing) {
    case NibblePacking::kAlongRows:
      return {rows, ceil_div(cols, kWordNibbles)};
    case NibblePacking::kAlongRowsTurned:
      return {ceil_div(cols, kWordNibbles), rows};
    case NibblePacking::kDownColumns:
      return {ceil_div(rows, kWordNibbles), cols};
    default:
      return {cols, ceil_div(rows, kWordNibbles)};
  }
}

Weight nibble_codes(const TensorSlice& slice, NibblePacking packing, int64_t rows, int64_t cols) {
  if (packing == NibblePacking::kAlongRows) {
    const auto read = [bytes = bytes_of_slice(slice)](const WeightRegion& region, uint8_t* to) {
      bytes.read({region.row, region.rows, region.col / 2, ceil_div<int64_t>(region.cols, 2)}, to);
    };
    return Weight::computed_codes(read, rows, cols);
  }
  FOVEAL_CHECK(packing == NibblePacking::kAwq || packing == NibblePacking::kAlongRowsTurned);
  const auto turn = packing == NibblePacking::kAwq ? read_awq_codes : read_turned_codes;
  const auto bytes = std::make_shared<BufferedBytes>(bytes_of_slice(slice));
  return Weight::computed_codes(
      [turn, bytes](const WeightRegion& region, uint8_t* to) { turn(*bytes, region, to); }, rows,
      cols);
}

Weight nibble_values(const TensorSlice& slice, NibblePacking packing, int64_t rows, int64_t cols,
                     int offset) {
  const auto read = [packing, offset, bytes = bytes_of_slice(slice)](const WeightRegion& region,
                                                                     float* to) {
    const bool turned = packing != NibblePacking::kDownColumns;
    const int64_t first = region.row / kWordNibbles;
    const int64_t count = ceil_div(region.row + region.rows, kWordNibbles) - first;
    std::vector<uint32_t> words(count * region.cols);
    bytes.read(turned
                   ? WeightRegion{region.col, region.cols, first * kWordBytes, count * kWordBytes}
                   : WeightRegion{first, count, region.col * kWordBytes, region.cols * kWordBytes},
               reinterpret_cast<uint8_t*>(words.data()));
    const int64_t step = turned ? count : 1;
    for (int64_t row = region.row; row < region.row + region.rows; ++row) {
      const int64_t place = row % kWordNibbles;
      const int64_t shift = 4 * (packing == NibblePacking::kAwq ? kAwqNibbles[place] : place);
      const uint32_t* from = &words[(row / kWordNibbles - first) * (turned ? 1 : region.cols)];
      for (int64_t col = 0; col < region.cols; ++col) {
        *to++ = static_cast<float>((from[col * step] >> shift & 15) + offset);
      }
    }
  };
  return Weight::computed(read, rows, cols);
}

}  // namespace foveal
