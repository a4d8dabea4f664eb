#pragma once

#include <cstdint>

#include "prompt/media_processor.h"
#include "prompt/pixel_budget.h"

namespace foveal {

/// `count` frames from the first to the last of `frames`, each rounded to the nearest.
FrameIndices evenly_spaced_frames(int frames, int count);

/// `budget` with the bounds that `options` sets for clips.
PixelBudget clip_budget(const PixelBudget& budget, const ProcessorOptions& options);

/// Thinner strips stay a token tall however little of the budget a frame gets, and room for them
/// would nearly double the encoder's memory.
constexpr int kWidestReservedClip = 32;

/// No result of `fit_frames` for up to `frames` frames has more tokens, if one side is at most
/// kWidestReservedClip times the other. Rounding can take a short clip past `max_pixels`.
int64_t most_clip_tokens(const PixelBudget& budget, int frames, int temporal_size);

}  // namespace foveal
