#pragma once

#include <cstdint>

#include "prompt/media_processor.h"
#include "prompt/pixel_budget.h"

namespace foveal {

/// Returns `count` evenly spaced indices from 0 to `frames` - 1, each rounded to the nearest.
FrameIndices evenly_spaced_frames(int frames, int count);

/// Returns `budget` with the bounds that `options` sets for videos.
PixelBudget clip_budget(const PixelBudget& budget, const ProcessorOptions& options);

/// The widest aspect ratio of a video that encoder memory is reserved for. A wider frame stays one
/// token tall whatever its budget, and reserving for that would nearly double the memory.
constexpr int kWidestReservedClip = 32;

/// An upper bound on the tokens that `fit_frames` gives up to `frames` frames, for aspect ratios up
/// to kWidestReservedClip. Rounding can take a short video past `max_pixels`.
int64_t most_clip_tokens(const PixelBudget& budget, int frames, int temporal_size);

}  // namespace foveal
