#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "media/image/image.h"

namespace foveal {

/// Frame i is the picture shown i / fps seconds after the first. Where the rate varies, `fps` is
/// its mean.
struct VideoInfo {
  ImageSize size;  // Upright.
  int frames = 0;
  double fps = 0;
};

struct VideoLimits {
  int64_t max_pixels = DecodeOptions().max_pixels;  // Of one frame.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
  std::function<bool()> cancelled = [] { return false; };
};

// Each of these runs the program `foveal-video`, found beside the running one, and blocks. Every
// failure, be it a bad file, a crash, a time-out or a cancellation, is a RequestError without a
// field, and leaves no process behind.

/// Measures an MP4, MOV, WebM or MKV file, known by content, from the packets that it really holds.
VideoInfo probe_video(std::string_view bytes, const VideoLimits& limits);

/// Gives `on_frame` each of `frames`, which must not descend, in turn. A frame that does not decode
/// is replaced by the nearest one decoded.
void decode_video(std::string_view bytes, std::span<const int> frames, const VideoLimits& limits,
                  const std::function<void(Image)>& on_frame);

}  // namespace foveal
