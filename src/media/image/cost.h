#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "media/image/image.h"

// What a caller needs in order to bound the memory and the time that an image takes.

namespace foveal {

inline uint64_t rgb_bytes(ImageSize size) { return uint64_t{3} * size.width * size.height; }

struct ImageCost {
  ImageSize size;               // As `read_image_size` gives it.
  uint64_t decoding_bytes = 0;  // The most that `decode_image` holds, its result included.
};

/// From the header alone. Throws as `read_image_size` does.
ImageCost read_image_cost(std::string_view bytes, const DecodeOptions& options);

/// The most that `resize` holds beside its argument, given a picture of size `from` or any part.
uint64_t resizing_bytes(ImageSize from, ImageSize to);

/// Throws RequestError soon after `cancelled`, which is asked often, turns true.
Image decode_image(std::string_view bytes, const DecodeOptions& options,
                   const std::function<bool()>& cancelled);

}  // namespace foveal
