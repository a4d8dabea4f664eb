#include "prompt/clip_rules.h"

#include <algorithm>
#include <cmath>

namespace foveal {

FrameIndices evenly_spaced_frames(int frames, int count) {
  const double step = (frames - 1.0) / std::max(count - 1, 1);
  FrameIndices indices(count);
  for (int i = 0; i < count; ++i) indices[i] = static_cast<int>(std::nearbyint(i * step));
  return indices;
}

PixelBudget clip_budget(const PixelBudget& budget, const ProcessorOptions& options) {
  return {budget.token_side, options.video_min_pixels.value_or(budget.min_pixels),
          options.video_max_pixels.value_or(budget.max_pixels),
          options.video_do_resize.value_or(budget.resizes), options.low_detail};
}

int64_t most_clip_tokens(const PixelBudget& budget, int frames, int temporal_size) {
  constexpr double kAspect = kWidestReservedClip + 2;  // Enlarging rounds a short side down.
  const double token_area = static_cast<double>(budget.token_side) * budget.token_side;
  double most = 0;
  for (int count = temporal_size; count <= std::max(frames, temporal_size); ++count) {
    const double patches = static_cast<double>(count) / temporal_size;
    const double kept = budget.max_pixels / token_area / std::nearbyint(patches) / temporal_size;
    const double shrunk = budget.max_pixels / token_area / count;
    const double least = budget.min_pixels / token_area / count;
    const double grown = (std::sqrt(least * kAspect) + 1) * (std::sqrt(least / kAspect) + 1);
    const double each = std::floor(std::max({kept, shrunk, std::sqrt(shrunk * kAspect), grown}));
    most = std::max(most, each * std::ceil(patches));
  }
  return static_cast<int64_t>(most);
}

}  // namespace foveal
