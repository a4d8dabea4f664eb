#include "ops/derived_weights.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/types.h"

namespace foveal {
namespace {

constexpr int kFinestInt4Group = 32;

/// Writes `region` of a matrix that is zero outside `weight`. `read` writes a region of `weight`.
template <class T, class Read>
void read_padded(const Weight& weight, const WeightRegion& region, T* to, const Read& read) {
  std::fill_n(to, region.rows * region.cols, T{0});
  WeightRegion inside = region;
  inside.rows = std::min(region.rows, weight.rows() - region.row);
  inside.cols = std::min(region.cols, weight.cols() - region.col);
  if (inside.rows <= 0 || inside.cols <= 0) return;
  std::vector<T> values(inside.rows * inside.cols);
  read(inside, values.data());
  for (int64_t row = 0; row < inside.rows; ++row) {
    std::copy_n(&values[row * inside.cols], inside.cols, to + row * region.cols);
  }
}

}  // namespace

void read_region(const Weight& weight, const WeightRegion& region, float* to) {
  weight.row_range(region.row, region.rows)
      .col_range(region.col, region.cols)
      .read(DType::kFloat32, to);
}

float scale_or_one(const Weight& scale) {
  FOVEAL_CHECK(scale.size() <= 1);
  return scale.empty() ? 1 : scale.to_floats(DType::kFloat32).front();
}

Weight mapped(const Weight& weight, std::function<float(float)> change) {
  return Weight::computed(
      [weight, change = std::move(change)](const WeightRegion& region, float* to) {
        read_region(weight, region, to);
        std::transform(to, to + region.rows * region.cols, to, std::cref(change));
      },
      weight.rows(), weight.cols());
}

Weight rounded_scales(const Weight& scales, WeightFormat::Scale type) {
  if (type == WeightFormat::Scale::kFloat32) return scales;
  const DType dtype = type == WeightFormat::Scale::kFloat16 ? DType::kFloat16 : DType::kBFloat16;
  return mapped(scales, [dtype](float scale) { return rounded_to(dtype, scale); });
}

Weight repeated(const Weight& weight, Repeats repeats, int64_t rows, int64_t cols) {
  FOVEAL_CHECK(weight.rows() * repeats.down >= rows && weight.cols() * repeats.across >= cols);
  if (weight.rows() == rows && weight.cols() == cols) return weight;
  const auto read = [weight, repeats](const WeightRegion& region, float* to) {
    WeightRegion source{.row = region.row / repeats.down, .col = region.col / repeats.across};
    source.rows = ceil_div(region.row + region.rows, repeats.down) - source.row;
    source.cols = ceil_div(region.col + region.cols, repeats.across) - source.col;
    std::vector<float> values(source.rows * source.cols);
    read_region(weight, source, values.data());
    for (int64_t row = region.row; row < region.row + region.rows; ++row) {
      const float* from = &values[(row / repeats.down - source.row) * source.cols];
      for (int64_t col = region.col; col < region.col + region.cols; ++col) {
        *to++ = from[col / repeats.across - source.col];
      }
    }
  };
  return Weight::computed(read, rows, cols);
}

Weight dequantized(const Weight& weight) {
  if (!weight.format().quantized()) return weight;
  const auto read = [weight](const WeightRegion& region, float* to) {
    const int64_t above = region.row % weight.format().group_rows;
    std::vector<float> rows((above + region.rows) * weight.cols());
    weight.row_range(region.row - above, above + region.rows).read(DType::kFloat32, rows.data());
    for (int64_t row = 0; row < region.rows; ++row) {
      std::copy_n(&rows[(above + row) * weight.cols() + region.col], region.cols,
                  to + row * region.cols);
    }
  };
  return Weight::computed(read, weight.rows(), weight.cols());
}

int finest_group(const WeightFormat& format) {
  return format.element == WeightFormat::Element::kInt4 ? kFinestInt4Group : format.group_cols;
}

Weight regrouped(const Weight& weight, int group_cols) {
  WeightFormat format = weight.format();
  if (group_cols < finest_group(format) || group_cols >= format.group_cols) return weight;
  const int across = std::exchange(format.group_cols, group_cols) / group_cols;
  const auto finer = [&](const Weight& factor) {
    if (factor.empty()) return factor;
    return repeated(factor, {.across = across}, weight.rows(),
                    ceil_div<int64_t>(weight.cols(), group_cols));
  };
  return Weight::quantized(format, weight.codes(),
                           {finer(weight.scales()), finer(weight.zero_points())});
}

Weight padded(const Weight& weight, int64_t rows, int64_t cols) {
  if (!weight.format().quantized()) {
    const auto read = [weight](const WeightRegion& region, float* to) {
      read_padded(weight, region, to, [&](const WeightRegion& inside, float* values) {
        read_region(weight, inside, values);
      });
    };
    return Weight::computed(read, rows, cols);
  }
  FOVEAL_CHECK(weight.format().group_rows == kScaleBlock);
  const auto read = [weight](const WeightRegion& region, uint8_t* to) {
    read_padded(weight, region, to, [&](const WeightRegion& inside, uint8_t* codes) {
      weight.col_range(inside.col, inside.cols).read_codes(inside.row, inside.rows, codes);
    });
  };
  return Weight::quantized(weight.format(), Weight::computed_codes(read, rows, cols),
                           {.scales = weight.scales()});
}

}  // namespace foveal
