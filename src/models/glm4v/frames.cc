#include "models/glm4v/frames.h"

#include <algorithm>
#include <cmath>

#include "prompt/clip_rules.h"

namespace foveal {
namespace {

/// The first frame at or after each of `count` places, once each. `place(i)` counts frames, and
/// never falls as i grows.
template <class Place>
FrameIndices frames_at_places(const ClipInfo& clip, double count, const Place& place) {
  FrameIndices frames;
  for (int64_t i = 0; i < count; ++i) {
    const int frame = static_cast<int>(std::min(clip.frames - 1.0, std::ceil(place(i))));
    if (frames.empty() || frames.back() != frame) frames.push_back(frame);
  }
  return frames;
}

// The next two functions keep transformers' order of operations, since it decides close roundings.

FrameIndices frames_at_rate(const ClipInfo& clip, double rate) {
  const double count = std::max(std::floor(clip.seconds * rate), 1.0);
  const auto place = [&](double sample) { return sample * clip.fps / rate; };
  if (rate <= 2 * clip.fps) return frames_at_places(clip, count, place);
  // A rate this high takes every frame, so count frames instead: the work must not grow with the
  // rate.
  const double reached = std::min<double>(clip.frames, std::ceil(place(count - 1)) + 1);
  return frames_at_places(clip, reached, [](double frame) { return frame; });
}

FrameIndices frames_over_whole_clip(const ClipInfo& clip, double count) {
  if (count >= clip.frames) return evenly_spaced_frames(clip.frames, clip.frames);
  const double step = clip.seconds / std::max(count - 1, 1.0);
  return frames_at_places(clip, count, [&](double sample) { return sample * step * clip.fps; });
}

}  // namespace

FrameIndices sample_glm41v_frames(const ClipInfo& clip, double rate, int max_seconds) {
  if (clip.seconds <= max_seconds) return frames_at_rate(clip, rate);
  return frames_over_whole_clip(clip, std::max(std::floor(max_seconds * rate), 1.0));
}

FrameIndices sample_glm46v_frames(const ClipInfo& clip, int temporal_size) {
  const double seconds = std::min(clip.seconds, 2400.0);
  const double patch_rate = seconds <= 30 ? 3 : seconds <= 300 ? 1 : 0.5;
  const int count =
      std::min(static_cast<int>(seconds * patch_rate * temporal_size), kMostGlm46vFrames);
  if (clip.frames < count) return frames_between(0, clip.frames - 1, count);

  // transformers walks the video's whole seconds at that rate, and spaces the frames evenly instead
  // if the walk misses the count. Its sums are kept, since they decide close roundings.
  FrameIndices frames;
  double next = 0;
  for (int frame = 0; frame < clip.frames && std::ssize(frames) <= count; ++frame) {
    if (frame * (1 / clip.fps) < next) continue;
    frames.push_back(frame);
    next += 1 / (temporal_size * patch_rate);
    if (next >= std::floor(clip.seconds)) break;
  }
  if (std::ssize(frames) == count) return frames;
  return frames_between(0, std::ssize(frames) < count ? frames.back() : clip.frames - 1, count);
}

}  // namespace foveal
