#pragma once

#include <cstdint>
#include <string_view>

#include "media/image/image.h"

// What a caller needs in order to bound the memory and the time that an image takes.

namespace foveal {

inline uint64_t rgb_bytes(ImageSize size) { return uint64_t{3} * size.width * size.height; }

struct ImageCost {
  ImageSize size;               // Of the image that `decode_image` returns.
  uint64_t decoding_bytes = 0;  // The most that `decode_image` holds, its result included.
};

/// Reads only the header, which it checks as `decode_image` does.
ImageCost read_image_cost(std::string_view bytes, const DecodeOptions& options);

/// The most that `resize` holds beside its argument, given an image of size `from` or a crop of it.
uint64_t resizing_bytes(ImageSize from, ImageSize to);

}  // namespace foveal
