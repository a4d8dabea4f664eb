#pragma once

#include "media/image/image.h"

namespace foveal {

/// The rectangle of `size` whose corner is (`left`, `top`). It must lie inside the image.
Image crop(const Image& image, int left, int top, ImageSize size);

}  // namespace foveal
