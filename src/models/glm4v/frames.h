#pragma once

#include "prompt/media_processor.h"

namespace foveal {

/// GLM-4.1V's frames: `rate` a second. A video longer than `max_seconds` gets as many as one of
/// that length, over the whole of it.
FrameIndices sample_glm41v_frames(const ClipInfo& clip, double rate, int max_seconds);

constexpr int kMostGlm46vFrames = 640;

/// GLM-4.6V's frames: three patches of `temporal_size` frames a second, one for a video longer than
/// 30 s, and one in two seconds past 300 s.
FrameIndices sample_glm46v_frames(const ClipInfo& clip, int temporal_size);

}  // namespace foveal
