#pragma once

#include <string>

#include "checkpoint/config.h"
#include "prompt/media_processor.h"

namespace foveal {

/// Which frames of a video SmolVLM2 sees, and how large they are before they fill a tile.
struct SmolVlmSampling {
  /// `clips` has the video processor's settings.
  explicit SmolVlmSampling(const Config& clips);

  /// `fps` frames a second, evenly spaced; `num_frames` is the most, as in transformers.
  FrameIndices sample(const ClipInfo& clip, const ProcessorOptions& options) const;

  double fps;
  int most_frames;
  int longest_edge;
};

/// The sentence that opens a video of `frames` sampled frames.
std::string smolvlm_video_opening(int frames, double seconds);

/// The words before the frame that is shown at `seconds`.
std::string smolvlm_frame_opening(double seconds);

}  // namespace foveal
