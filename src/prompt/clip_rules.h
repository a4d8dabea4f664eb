#pragma once

#include <cstdint>

#include "prompt/media_processor.h"
#include "prompt/pixel_budget.h"

namespace foveal {

/// The encoder rows of a video's piece, unless one block has more. It is enough to keep a GPU's
/// GEMMs busy, and little enough that a step with a piece does not hold up other sequences for
/// long.
constexpr int kPieceRows = 1024;

/// Returns `count` evenly spaced indices from 0 to `frames` - 1, each rounded to the nearest.
FrameIndices evenly_spaced_frames(int frames, int count);

/// `count` frames from `first` to `last`, each rounded down, once each.
FrameIndices frames_between(int first, int last, int count);

/// Cuts a video into `count` equal shares, and returns the frame at `offset`, from 0 to 1, in each.
FrameIndices frames_by_step(int frames, int count, double offset = 0);

/// How many of `count` frames fill at most half of `context_tokens`; but at least one block's.
int frames_within_half(int count, int context_tokens, int block_rows, int frames_per_block = 1);

/// Throws RequestError, without a field, if `frames` frames of `tokens` in all exceed the context.
void require_clip_fits(int frames, int64_t tokens, int context_tokens);

/// Throws RequestError, without a field, for the bounds on a video's frames that only some
/// processors have.
void refuse_frame_bounds(const ProcessorOptions& options);

/// Returns `budget` with the bounds that `options` sets for videos.
PixelBudget clip_budget(const PixelBudget& budget, const ProcessorOptions& options);

/// The widest aspect ratio of a video that encoder memory is reserved for. A wider frame stays one
/// token tall whatever its budget, and reserving for that would nearly double the memory.
constexpr int kWidestReservedClip = 32;

/// An upper bound on the tokens that `fit_frames` gives up to `frames` frames, for aspect ratios up
/// to kWidestReservedClip. Rounding can take a short video past `max_pixels`.
int64_t most_clip_tokens(const PixelBudget& budget, int frames, int temporal_size);

}  // namespace foveal
