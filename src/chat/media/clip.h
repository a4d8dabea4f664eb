#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/media/decoded_media.h"
#include "chat/media/media_settings.h"
#include "media/video/video.h"
#include "prompt/media_processor.h"

namespace foveal {

/// A video whose frames have been chosen, once and for all, but not yet decoded.
struct SampledClip {
  ClipInfo info;                       // Its size is the one that the processor is given.
  std::optional<ImageSize> sent_size;  // Set if that is not the video's own.
  FrameIndices frames;
  std::string file;                 // The source is a video file,
  std::vector<std::string> images;  // or a list of image files,
  std::span<const Pixels> decoded;  // or frames that the caller decoded.
  std::vector<int> picks;           // For those two: the list index of each of `frames`.
  uint64_t decoding_bytes = 0;      // Peak memory to decode one full-size frame.

  /// The cache key, over the content, the chosen frames, and all that options change in `plan`.
  Digest key(const MediaPlan& plan, const DecodeOptions& decoding) const;
};

/// Whether `url` is a list of JPEG frames: `data:video/jpeg;base64,FRAME,FRAME`.
bool is_frame_list(std::string_view url);

/// Reads videos under one part's settings. Its calls block, and throw RequestError without a field.
struct ClipReader {
  /// How much of a video may be shown as images, unless the settings give a count or a rate.
  struct ImageAllowance {
    int frames = 0;
    int tokens = 0;
  };

  std::shared_ptr<const MediaProcessor> processor;
  std::shared_ptr<const MediaSettings> settings;
  VideoLimits limits;
  std::optional<ImageAllowance> most_images;  // Set if the frames are shown as images.

  /// Probes a video file and chooses its frames. Moves from `file`, unless it throws.
  SampledClip sample_file(std::string& file) const;

  /// Keeps all frames of the list, unless the settings call for fewer, which are spread over it.
  SampledClip read_frame_list(std::string_view url) const;

  /// As `read_frame_list`, with `media.clip` in place of `media_io_kwargs`; errors in it are named
  /// under `field`. `media` must outlive the result.
  SampledClip take_frames(const DecodedMedia& media, const std::string& field) const;

  /// Gives `on_frame` the sampled frames from `first` up to `end`, in the size of `clip.info`.
  void decode(const SampledClip& clip, int first, int end,
              const std::function<void(Image)>& on_frame) const;

  /// Returns the frames that the model's processor would sample, or those to show as images.
  FrameIndices sample_frames(const ClipInfo& clip, const ProcessorOptions& request) const;
};

}  // namespace foveal
