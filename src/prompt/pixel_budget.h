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
  bool resizes = true;      // Otherwise a size is kept, and refused unless it is whole tokens.
  bool low_detail = false;  // Whatever the bounds, a frame has at most the tokens of 512×512.

  PixelBudget with(const ProcessorOptions& options) const;

  /// Returns the size to resize an image to. Throws RequestError past kMaxAspectRatio.
  ImageSize fit(ImageSize size) const;

  /// Returns the frame size of a video, whose bounds cover all `frames` together; a patch is
  /// `temporal_size` frames deep. A side shorter than a token is enlarged first. Throws like `fit`.
  ImageSize fit_frames(ImageSize size, int frames, int temporal_size) const;

  /// An upper bound on the tokens from `fit`. Rounding can take a thin image past `max_pixels`.
  int64_t most_tokens() const;
};

}  // namespace foveal
