#include "prompt/clip_rules.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace foveal {

FrameIndices evenly_spaced_frames(int frames, int count) {
  const double step = (frames - 1.0) / std::max(count - 1, 1);
  FrameIndices indices(count);
  for (int i = 0; i < count; ++i) indices[i] = static_cast<int>(std::nearbyint(i * step));
  return indices;
}

FrameIndices frames_between(int first, int last, int count) {
  const double step = static_cast<double>(last - first) / std::max(count - 1, 1);
  FrameIndices frames{first};
  for (int i = 1; i < count; ++i) {
    const int frame = i == count - 1 ? last : static_cast<int>(i * step + first);
    if (frame != frames.back()) frames.push_back(frame);
  }
  return frames;
}

FrameIndices frames_by_step(int frames, int count, double offset) {
  const double step = static_cast<double>(frames) / count;
  FrameIndices indices(count);
  for (int i = 0; i < count; ++i) {
    const auto place = static_cast<float>(offset * step + i * step);  // As torch.arange rounds.
    indices[i] = std::min(static_cast<int>(place), frames - 1);
  }
  return indices;
}

int frames_within_half(int count, int context_tokens, int block_rows, int frames_per_block) {
  return std::min(count, std::max(context_tokens / 2 / block_rows, 1) * frames_per_block);
}

void require_clip_fits(int frames, int64_t tokens, int context_tokens) {
  if (tokens <= context_tokens) return;
  throw bad_value(
      "",
      "the video needs {} tokens for {} frames, but this model's maximum context length "
      "is {} tokens; lower fps or num_frames in mm_processor_kwargs, or raise the "
      "server's --max-model-len",
      tokens, frames, context_tokens);
}

void refuse_frame_bounds(const ProcessorOptions& options) {
  if (!options.min_frames && !options.max_frames && !options.max_duration) return;
  throw bad_value(
      "",
      "this model's video processor has no min_frames, max_frames or max_duration; give "
      "them in media_io_kwargs.video");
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
