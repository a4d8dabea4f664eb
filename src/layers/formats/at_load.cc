#include "layers/formats/at_load.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/types.h"
#include "ops/fp8.h"

namespace foveal {
namespace {

// Runs of this fixed length, without branches, become vector code.
constexpr int64_t kRunValues = 32;

/// The bits of the largest magnitude in a run. Those of NaN are larger than any number's.
int32_t largest_bits(const float* values) {
  int32_t largest = 0;
  for (int i = 0; i < kRunValues; ++i) {
    largest = std::max(largest, std::bit_cast<int32_t>(values[i]) & 0x7fffffff);
  }
  return largest;
}

/// `to_e4m3(value / scale)` of a run, where no quotient is NaN or rounds to more than 448.
void encode_run(const float* __restrict values, float scale, uint8_t* __restrict codes) {
  constexpr float kSubnormalUnit = 0x1p14f;  // Its last place is E4M3's smallest step.
  for (int i = 0; i < kRunValues; ++i) {
    const auto bits = std::bit_cast<int32_t>(values[i] / scale);
    const int32_t size = bits & 0x7fffffff;
    const int32_t normal =
        static_cast<int32_t>((size + 0x7ffffu + (size >> 20 & 1)) >> 20) - (120 << 3);
    const int32_t subnormal = std::bit_cast<int32_t>(std::bit_cast<float>(size) + kSubnormalUnit) -
                              std::bit_cast<int32_t>(kSubnormalUnit);
    const int32_t is_small = -static_cast<int32_t>(size < std::bit_cast<int32_t>(0x1p-6f));
    codes[i] = (bits >> 24 & 0x80) | (subnormal & is_small) | (normal & ~is_small);
  }
}

/// Quantizes one matrix. Reading codes finds their scales too, and keeps them, so that the plain
/// values are usually read once.
class Fp8Quantizer {
 public:
  Fp8Quantizer(Weight plain, const WeightFormat& format)
      : plain_(std::move(plain)),
        group_rows_(format.group_rows),
        group_cols_(format.row_scales ? round_up(plain_.cols(), kRunValues) : format.group_cols),
        across_(ceil_div(plain_.cols(), group_cols_)),
        // The rows of a transposed weight are spread over all its bytes.
        band_rows_(plain_.parts().front().col_stride != 1 ? 1024
                                                          : std::max<int64_t>(group_rows_, 16)) {}

  int64_t down() const { return ceil_div(plain_.rows(), group_rows_); }
  int64_t across() const { return across_; }

  void read_codes(const WeightRegion& region, uint8_t* to) {
    const int64_t cols = plain_.cols();
    std::vector<uint8_t> codes(round_up(cols, kRunValues));
    for_each_row(region.row, region.rows, [&](int64_t row, const float* values) {
      const int64_t end = region.col + region.cols;
      for (int64_t group = region.col / group_cols_; group * group_cols_ < end; ++group) {
        const float scale = scale_of(row / group_rows_, group);
        for (int64_t col = group * group_cols_; col < std::min(end, (group + 1) * group_cols_);
             col += kRunValues) {
          encode_run(values + col, scale, &codes[col]);
        }
      }
      std::memcpy(to + (row - region.row) * region.cols, &codes[region.col], region.cols);
    });
  }

  void read_scales(const WeightRegion& region, float* to) {
    const int64_t end = region.row + region.rows;
    for (int64_t group = region.row; group < end; ++group) {
      if (scale_of(group, across_ - 1) == 0) {
        const int64_t row = group * group_rows_;
        const int64_t rows =
            std::min({band_rows_, (end - group) * group_rows_, plain_.rows() - row});
        for_each_row(row, rows, [](int64_t, const float*) {});
      }
      for (int64_t i = 0; i < region.cols; ++i) *to++ = scale_of(group, region.col + i);
    }
  }

 private:
  /// 0 until it has been found.
  std::atomic<float>& scale_of(int64_t group_row, int64_t group_col) {
    std::call_once(allocated_,
                   [&] { scales_ = std::vector<std::atomic<float>>(down() * across_); });
    return scales_[group_row * across_ + group_col];
  }

  /// Finds the scales of some rows, and calls `visit(row, values)`. A run may pass the row's end.
  template <class Visit>
  void for_each_row(int64_t first, int64_t count, const Visit& visit) {
    const int64_t cols = plain_.cols();
    const int64_t end = std::min(round_up(first + count, group_rows_), plain_.rows());
    const int64_t begin = first - first % group_rows_;
    std::vector<float> values(std::min(band_rows_, end - begin) * cols + kRunValues);
    for (int64_t top = begin; top < end; top += band_rows_) {
      const int64_t rows = std::min(band_rows_, end - top);
      plain_.row_range(top, rows).read(DType::kFloat32, values.data());
      for (int64_t row = 0; row < rows; row += group_rows_) {
        find_scales((top + row) / group_rows_, &values[row * cols],
                    std::min(group_rows_, rows - row));
      }
      for (int64_t row = std::max(top, first); row < std::min(top + rows, first + count); ++row) {
        visit(row, &values[(row - top) * cols]);
      }
    }
  }

  void find_scales(int64_t group_row, const float* values, int64_t rows) {
    const int64_t cols = plain_.cols();
    for (int64_t group = 0; group < across_; ++group) {
      const int64_t end = std::min(cols, (group + 1) * group_cols_);
      int32_t largest = std::bit_cast<int32_t>(0x1p-100f);  // Zeros, too, need a scale.
      for (int64_t row = 0; row < rows; ++row) {
        int64_t col = group * group_cols_;
        for (; col + kRunValues <= end; col += kRunValues) {
          largest = std::max(largest, largest_bits(values + row * cols + col));
        }
        if (col == end) continue;
        std::array<float, kRunValues> rest{};
        std::copy(values + row * cols + col, values + row * cols + end, rest.begin());
        largest = std::max(largest, largest_bits(rest.data()));
      }
      scale_of(group_row, group) = std::bit_cast<float>(largest) / kLargestE4m3;
    }
  }

  Weight plain_;
  int64_t group_rows_;
  int64_t group_cols_;
  int64_t across_;
  int64_t band_rows_;  // Read at a time.
  std::once_flag allocated_;
  std::vector<std::atomic<float>> scales_;
};

}  // namespace

Weight quantized_at_load(const Weight& plain, const WeightFormat& format) {
  const auto quantizer = std::make_shared<Fp8Quantizer>(plain, format);
  Weight::Factors factors;
  (format.row_scales ? factors.row_scales : factors.scales) = Weight::computed(
      [quantizer](const WeightRegion& region, float* to) { quantizer->read_scales(region, to); },
      quantizer->down(), quantizer->across());
  const Weight codes = Weight::computed_codes(
      [quantizer](const WeightRegion& region, uint8_t* to) { quantizer->read_codes(region, to); },
      plain.rows(), plain.cols());
  return Weight::quantized(format, codes, std::move(factors));
}

}  // namespace foveal
