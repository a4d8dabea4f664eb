#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "base/error.h"
#include "media/image/image.h"

namespace foveal {

/// Frame i is the one shown i / fps seconds after the first. Where the rate varies, `fps` is its
/// mean.
struct VideoInfo {
  ImageSize size;  // Upright.
  int frames = 0;
  double fps = 0;
  uint64_t decoding_bytes = 0;  // What the decoder will hold, by an estimate that errs high.
};

/// A video that cannot even be measured in the memory allowed.
class VideoTooLarge : public RequestError {
 public:
  explicit VideoTooLarge(uint64_t bytes)
      : RequestError(Kind::kBadValue, "", "the video needs {} bytes to be decoded", bytes),
        decoding_bytes_(bytes) {}

  uint64_t decoding_bytes() const { return decoding_bytes_; }

 private:
  uint64_t decoding_bytes_;
};

/// The frames to decode: a stretch of those that were sampled.
struct FrameRange {
  std::span<const int> frames;  // They must not descend.
  size_t sampled = 0;           // The count of all, by which the share of damaged ones is judged.
};

struct VideoLimits {
  int64_t max_pixels = DecodeOptions().max_pixels;  // Of one frame.
  int max_frames = 1 << 22;                         // Over 38 hours at 30 frames a second.
  uint64_t memory_bytes = uint64_t{4} << 30;        // The decoder is killed if it takes far more.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);  // Of waiting for the decoder.
  std::function<bool()> cancelled = [] { return false; };
};

// Each of these runs the program `foveal-video`, found beside the running one, and blocks. Every
// failure, be it a bad file, a crash, a time-out or a cancellation, is a RequestError without a
// field, and leaves no process behind.

/// Measures a video or an animation, known by content, from the packets that it really holds.
/// That takes a fraction of its `decoding_bytes`; if even that is too much, it throws
/// VideoTooLarge. A file that has lost many of its frames is refused.
VideoInfo probe_video(std::string_view bytes, const VideoLimits& limits);

/// Gives `on_frame` each frame of `range` in turn. A frame that does not decode is replaced by the
/// nearest one decoded, unless there are many such. An animation's transparency and colour profile
/// are treated as `decode_image` treats them, by `decoding`.
void decode_video(std::string_view bytes, FrameRange range, const DecodeOptions& decoding,
                  const VideoLimits& limits, const std::function<void(Image)>& on_frame);

}  // namespace foveal
