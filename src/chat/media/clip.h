#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/media/decoded_media.h"
#include "chat/media/media_settings.h"
#include "media/video/video.h"
#include "prompt/media_processor.h"

namespace foveal {

/// A clip whose frames are chosen, but not yet decoded. Nothing samples them again.
struct SampledClip {
  ClipInfo info;  // Its size is the one that the processor is given.
  FrameIndices frames;
  std::string file;                 // A video file; or else
  std::vector<std::string> images;  // image files
  std::span<const Pixels> decoded;  // or a caller's pixels,
  std::vector<int> picks;           // and which of them each of `frames` is.
  uint64_t decoding_bytes = 0;      // The most that making one full-size frame holds.

  /// Covers the content, the frames chosen, and all of `plan` that options can change.
  Digest key(const MediaPlan& plan, const DecodeOptions& decoding) const;
};

/// Whether `url` is a list of JPEG frames: `data:video/jpeg;base64,FRAME,FRAME`.
bool is_frame_list(std::string_view url);

/// Reads clips under one part's settings, which must outlive it. It blocks, and its errors are
/// RequestErrors without a field.
struct ClipReader {
  const MediaProcessor& processor;
  const MediaSettings& settings;
  VideoLimits limits;

  /// Takes over `file`, unless it throws.
  SampledClip sample_file(std::string& file) const;

  /// All frames are taken, unless the settings call for fewer, which are then spread over the list.
  SampledClip read_frame_list(std::string_view url) const;

  /// Likewise, with `media.clip` in the place of `media_io_kwargs`. `media` must outlive the
  /// result. Errors in its description of the clip are named under `field`.
  SampledClip take_frames(const DecodedMedia& media, const std::string& field) const;

  /// The pixels of the clip's MediaItem. One frame at a time is held at its full size.
  std::vector<uint8_t> prepare(const SampledClip& clip, const MediaPlan& plan) const;
};

}  // namespace foveal
