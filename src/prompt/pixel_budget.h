#pragma once

#include <cstdint>

#include "media/image/image.h"
#include "prompt/media_processor.h"

namespace foveal {

/// The resize rule of models that take images of any shape: keep the aspect ratio, make both
/// sides whole tokens, and keep the area within bounds.
struct PixelBudget {
  static constexpr int kMaxAspectRatio = 200;

  int token_side = 0;  // Pixels along one side of a token.
  int64_t min_pixels = 0;
  int64_t max_pixels = 0;

  PixelBudget with(const ProcessorOptions& options) const;

  /// Throws RequestError past the aspect ratio limit.
  ImageSize fit(ImageSize size) const;

  /// The rule for clips, whose bounds cover all `frames` together; a patch is `temporal_size`
  /// frames deep. A side shorter than a token is enlarged first. Throws like `fit`.
  ImageSize fit_frames(ImageSize size, int frames, int temporal_size) const;

  /// No result of `fit` has more tokens. Rounding can take a thin picture past `max_pixels`.
  int64_t most_tokens() const;
};

}  // namespace foveal
