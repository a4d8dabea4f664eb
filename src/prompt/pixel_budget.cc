#include "prompt/pixel_budget.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace foveal {

PixelBudget PixelBudget::with(const ProcessorOptions& options) const {
  return {token_side, options.min_pixels.value_or(min_pixels),
          options.max_pixels.value_or(max_pixels)};
}

ImageSize PixelBudget::fit(ImageSize size) const {
  const double width = size.width;
  const double height = size.height;
  if (std::max(width, height) / std::min(width, height) > kMaxAspectRatio) {
    throw bad_value("",
                    "the image is {}x{}, but one side may be at most {} times the other; crop "
                    "it or cut it into parts",
                    size.width, size.height, kMaxAspectRatio);
  }

  // In tokens. The order of these operations is transformers', since it decides close roundings;
  // nearbyint takes ties to even, as Python does.
  const double side = token_side;
  double cols = std::nearbyint(width / side);
  double rows = std::nearbyint(height / side);
  const double area = rows * cols * side * side;
  if (area > max_pixels) {
    const double shrink = std::sqrt(height * width / max_pixels);
    cols = std::max(1.0, std::floor(width / shrink / side));
    rows = std::max(1.0, std::floor(height / shrink / side));
  } else if (area < min_pixels) {
    const double grow = std::sqrt(min_pixels / (height * width));
    cols = std::ceil(width * grow / side);
    rows = std::ceil(height * grow / side);
  }
  return {static_cast<int>(cols * side), static_cast<int>(rows * side)};
}

int64_t PixelBudget::most_tokens() const {
  const double token_area = static_cast<double>(token_side) * token_side;
  const double most = max_pixels / token_area;
  const double least = min_pixels / token_area;
  const double thinnest_shrunk = std::sqrt(most * kMaxAspectRatio);  // Kept one token tall.
  const double thinnest_grown =                                      // Both sides rounded up.
      (std::sqrt(least * kMaxAspectRatio) + 1) * (std::sqrt(least / kMaxAspectRatio) + 1);
  return static_cast<int64_t>(std::ceil(std::max({most, thinnest_shrunk, thinnest_grown})));
}

}  // namespace foveal
