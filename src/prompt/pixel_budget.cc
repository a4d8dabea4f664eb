#include "prompt/pixel_budget.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace foveal {
namespace {

/// Returns transformers' `smart_resize` of `size` times `scale`, for `frames` that share the
/// budget. Whether they are over or under the budget is judged on `rounded_frames`.
ImageSize fit_to_budget(const PixelBudget& budget, ImageSize size, double scale, double frames,
                        double rounded_frames) {
  if (!budget.resizes && !budget.low_detail) {
    if (size.width % budget.token_side == 0 && size.height % budget.token_side == 0) return size;
    throw bad_value("",
                    "it is {}x{}, but with do_resize false both sides must be multiples of {}; "
                    "resize it, or leave do_resize out",
                    size.width, size.height, budget.token_side);
  }
  const double width = std::floor(size.width * scale);
  const double height = std::floor(size.height * scale);
  if (std::max(width, height) / std::min(width, height) > PixelBudget::kMaxAspectRatio) {
    throw bad_value("",
                    "the image is {}x{}, but one side may be at most {} times the other; crop "
                    "it or cut it into parts",
                    size.width, size.height, PixelBudget::kMaxAspectRatio);
  }

  // `cols` and `rows` count tokens. Keep transformers' order of operations, which decides close
  // roundings; nearbyint takes ties to even, as Python does.
  const double side = budget.token_side;
  double cols = std::nearbyint(width / side);
  double rows = std::nearbyint(height / side);
  const double pixels = rounded_frames * rows * cols * side * side;
  if (pixels > budget.max_pixels) {
    const double shrink = std::sqrt(frames * height * width / budget.max_pixels);
    cols = std::max(1.0, std::floor(width / shrink / side));
    rows = std::max(1.0, std::floor(height / shrink / side));
  } else if (pixels < budget.min_pixels) {
    const double grow = std::sqrt(budget.min_pixels / (frames * height * width));
    cols = std::ceil(width * grow / side);
    rows = std::ceil(height * grow / side);
  }
  constexpr double kLowDetailSide = 512;
  const double low_tokens = std::pow(std::max(1.0, std::nearbyint(kLowDetailSide / side)), 2);
  if (budget.low_detail && rows * cols > low_tokens) {
    const double shrink = std::sqrt(height * width / low_tokens);
    cols = std::clamp(std::floor(width / shrink), 1.0, low_tokens);
    rows = std::clamp(std::floor(height / shrink), 1.0, std::floor(low_tokens / cols));
  }
  return {static_cast<int>(cols * side), static_cast<int>(rows * side)};
}

}  // namespace

PixelBudget PixelBudget::with(const ProcessorOptions& options) const {
  return {token_side, options.min_pixels.value_or(min_pixels),
          options.max_pixels.value_or(max_pixels), options.do_resize.value_or(resizes),
          options.low_detail};
}

ImageSize PixelBudget::fit(ImageSize size) const { return fit_to_budget(*this, size, 1, 1, 1); }

ImageSize PixelBudget::fit_frames(ImageSize size, int frames, int temporal_size) const {
  const double shortest = std::min(size.width, size.height);
  const double counted = std::max(frames, temporal_size);
  return fit_to_budget(*this, size, std::max(1.0, token_side / shortest), counted,
                       std::nearbyint(counted / temporal_size) * temporal_size);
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
