#include "ops/random_matrix.h"

#include <cmath>

#include "base/types.h"
#include "ops/derived_weights.h"
#include "ops/fp8.h"

namespace foveal {

Weight random_matrix(const WeightFormat& format, uint64_t key, int64_t rows, int64_t cols,
                     float spread) {
  using Element = WeightFormat::Element;
  const auto codes = [&](float mean, float code_spread) {
    return Weight(RandomValues{key, mean, code_spread}, rows, cols);
  };
  if (!format.quantized()) return codes(0, spread);

  const auto for_each_group = [&](uint64_t stream, float mean, float factor_spread) {
    return Weight(RandomValues{random_bits(~key, stream), mean, factor_spread},
                  ceil_div<int64_t>(rows, format.group_rows),
                  ceil_div<int64_t>(cols, format.group_cols));
  };
  const auto scales = [&](float mean) { return for_each_group(0, mean, mean / 2); };
  const auto row_scales = [&](float mean) {
    return Weight(RandomValues{random_bits(~key, 1), mean, mean / 2}, rows, 1);
  };

  Weight::Factors factors;
  if (format.element == Element::kE4m3) {
    constexpr float kCodes = kLargestE4m3 / 2;
    if (format.row_scales) {
      factors.row_scales = row_scales(spread / kCodes);
    } else {
      factors.scales = scales(spread / kCodes);
    }
    return Weight::quantized(format, codes(0, kCodes), factors);
  }
  if (format.element == Element::kE2m1) {
    constexpr float kCodes = 6;
    constexpr float kScale = 128;
    factors.scales = mapped(scales(kScale), [](float each) { return from_e4m3(to_e4m3(each)); });
    factors.row_scales = row_scales(spread / (kCodes * kScale));
    return Weight::quantized(format, codes(0, kCodes), factors);
  }
  constexpr float kCodes = 8;
  factors.scales = rounded_scales(scales(spread / kCodes), format.scale);
  if (format.zero_points) {
    factors.zero_points =
        mapped(for_each_group(2, kCodes, 2.5f), [](float each) { return std::rint(each); });
  }
  return Weight::quantized(format, codes(kCodes, kCodes), factors);
}

}  // namespace foveal
