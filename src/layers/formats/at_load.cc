#include "layers/formats/at_load.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <limits>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/types.h"
#include "ops/fp8.h"

namespace foveal {
namespace {

// Runs of this fixed length, without branches, become vector code.
constexpr int64_t kRunValues = 64;

/// The bits of a bfloat16, the type of most checkpoints, which is quantized without a conversion.
using Bfloat16Bits = uint16_t;

float widened(float value) { return value; }
float widened(Bfloat16Bits bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

#ifdef __x86_64__
template <class Work>
__attribute__((target("avx2"), flatten)) void run_with_avx2(const Work& work) {
  work();
}
#endif

/// Runs `work`, compiled for AVX2 if the processor has that.
template <class Work>
void run_vectorized(const Work& work) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return run_with_avx2(work);
#endif
  work();
}

/// The largest magnitude in a matrix, or NaN if it holds one.
template <class T>
float largest_of(const T* values, int64_t stride, int64_t rows, int64_t cols) {
  // Without their signs, floats are ordered as their bits are, and NaN comes last.
  using Bits = std::conditional_t<sizeof(T) == 2, int16_t, int32_t>;
  const auto size_of_value = [](T value) -> Bits {
    return std::bit_cast<Bits>(value) & std::numeric_limits<Bits>::max();
  };
  std::array<Bits, kRunValues> largest{};
  for (int64_t row = 0; row < rows; ++row, values += stride) {
    int64_t col = 0;
    for (; col + kRunValues <= cols; col += kRunValues) {
      for (int i = 0; i < kRunValues; ++i) {
        largest[i] = std::max(largest[i], size_of_value(values[col + i]));
      }
    }
    for (; col < cols; ++col) largest[0] = std::max(largest[0], size_of_value(values[col]));
  }
  return widened(std::bit_cast<T>(std::ranges::max(largest)));
}

/// `to_e4m3(value / scale)` of a run, where no quotient is NaN or rounds to more than 448.
template <class T>
void encode_run(const T* values, float scale, uint8_t* codes) {
  constexpr float kSubnormalUnit = 0x1p14f;  // Its last place is E4M3's smallest step.
  std::array<uint8_t, kRunValues> run;
  for (int i = 0; i < kRunValues; ++i) {
    const auto bits = std::bit_cast<int32_t>(widened(values[i]) / scale);
    const int32_t size = bits & 0x7fffffff;
    const int32_t normal = (size - (120 << 23) + 0x7ffff + (size >> 20 & 1)) >> 20;
    const int32_t subnormal = std::bit_cast<int32_t>(std::bit_cast<float>(size) + kSubnormalUnit);
    const int32_t is_small = -static_cast<int32_t>(size < std::bit_cast<int32_t>(0x1p-6f));
    run[i] = (bits >> 24 & 0x80) | (subnormal & is_small) | (normal & ~is_small);
  }
  std::memcpy(codes, run.data(), run.size());
}

/// Quantizes one matrix. Reading codes finds their scales too, and keeps them, so that the plain
/// values are usually read once.
template <class T>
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
    for_each_row(region.row, region.rows, [&](int64_t row, const T* values) {
      const int64_t end = region.col + region.cols;
      for (int64_t group = region.col / group_cols_; group * group_cols_ < end; ++group) {
        const float scale = scale_of(row / group_rows_, group);
        const int64_t last = std::min(end, (group + 1) * group_cols_);
        run_vectorized([=, all = codes.data(), first = group * group_cols_] {
          for (int64_t col = first; col < last; col += kRunValues) {
            encode_run(values + col, scale, all + col);
          }
        });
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
        for_each_row(row, rows, [](int64_t, const T*) {});
      }
      for (int64_t i = 0; i < region.cols; ++i) *to++ = scale_of(group, region.col + i);
    }
  }

 private:
  /// 0 until it has been found.
  std::atomic<float>& scale_of(int64_t group_row, int64_t group_col) {
    if (!is_allocated_)
      std::call_once(allocated_, [&] {
        scales_ = std::vector<std::atomic<float>>(down() * across_);
        is_allocated_ = true;
      });
    return scales_[group_row * across_ + group_col];
  }

  /// Finds the scales of some rows, and calls `visit(row, values)`. A run may pass the row's end.
  template <class Visit>
  void for_each_row(int64_t first, int64_t count, const Visit& visit) {
    const int64_t cols = plain_.cols();
    const int64_t end = std::min(round_up(first + count, group_rows_), plain_.rows());
    const int64_t begin = first - first % group_rows_;
    std::vector<T> values(std::min(band_rows_, end - begin) * cols + kRunValues);
    for (int64_t top = begin; top < end; top += band_rows_) {
      const int64_t rows = std::min(band_rows_, end - top);
      plain_.row_range(top, rows).read(sizeof(T) == 2 ? DType::kBFloat16 : DType::kFloat32,
                                       values.data());
      for (int64_t row = 0; row < rows; row += group_rows_) {
        find_scales((top + row) / group_rows_, &values[row * cols],
                    std::min(group_rows_, rows - row));
      }
      for (int64_t row = std::max(top, first); row < std::min(top + rows, first + count); ++row) {
        visit(row, &values[(row - top) * cols]);
      }
    }
  }

  void find_scales(int64_t group_row, const T* values, int64_t rows) {
    constexpr float kLeast = 0x1p-100f;  // Zeros, too, need a scale.
    const int64_t cols = plain_.cols();
    for (int64_t col = 0; col < cols; col += group_cols_) {
      float largest = 0;
      run_vectorized([&] {
        largest = largest_of(values + col, cols, rows, std::min(group_cols_, cols - col));
      });
      scale_of(group_row, col / group_cols_) = std::max(largest, kLeast) / kLargestE4m3;
    }
  }

  Weight plain_;
  int64_t group_rows_;
  int64_t group_cols_;
  int64_t across_;
  int64_t band_rows_;  // Read at a time.
  std::once_flag allocated_;
  std::atomic<bool> is_allocated_ = false;  // Quicker to ask.
  std::vector<std::atomic<float>> scales_;
};

template <class T>
Weight quantized_from(const Weight& plain, const WeightFormat& format) {
  const auto quantizer = std::make_shared<Fp8Quantizer<T>>(plain, format);
  Weight::Factors factors;
  (format.row_scales ? factors.row_scales : factors.scales) = Weight::computed(
      [quantizer](const WeightRegion& region, float* to) { quantizer->read_scales(region, to); },
      quantizer->down(), quantizer->across());
  const Weight codes = Weight::computed_codes(
      [quantizer](const WeightRegion& region, uint8_t* to) { quantizer->read_codes(region, to); },
      plain.rows(), plain.cols());
  return Weight::quantized(format, codes, std::move(factors));
}

}  // namespace

Weight quantized_at_load(const Weight& plain, const WeightFormat& format) {
  const bool is_bfloat16 = std::ranges::all_of(plain.parts(), [](const Weight::Part& part) {
    const auto* stored = std::get_if<StoredValues>(&part.values);
    return stored != nullptr && stored->dtype == DType::kBFloat16;
  });
  return is_bfloat16 ? quantized_from<Bfloat16Bits>(plain, format)
                     : quantized_from<float>(plain, format);
}

}  // namespace foveal
