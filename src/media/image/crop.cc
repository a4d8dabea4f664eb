#include "media/image/crop.h"

#include "base/error.h"

namespace foveal {

Image crop(const Image& image, int left, int top, ImageSize size) {
  FOVEAL_CHECK(left >= 0 && size.width > 0 && size.width <= image.size.width - left);
  FOVEAL_CHECK(top >= 0 && size.height > 0 && size.height <= image.size.height - top);
  const size_t row_bytes = size_t{3} * size.width;
  Image part{.size = size};
  part.pixels.reserve(row_bytes * size.height);
  for (int64_t y = top; y < top + size.height; ++y) {
    const uint8_t* row = image.pixels.data() + 3 * (y * image.size.width + left);
    part.pixels.insert(part.pixels.end(), row, row + row_bytes);
  }
  return part;
}

}  // namespace foveal
