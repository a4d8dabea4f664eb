#pragma once

#include <optional>
#include <string_view>

#include "media/image/cost.h"
#include "media/image/image.h"
#include "tests/fuzz/harness.h"

namespace foveal::fuzz {

/// The picture in `file`, or nothing if it is refused. A prompt is planned from the header alone,
/// so an image must have the size that its header gave.
inline std::optional<Image> checked_decode(std::string_view file) {
  constexpr DecodeOptions kOptions = {.max_pixels = 1 << 14};
  ImageSize size;
  Image image;
  const bool has_size =
      is_accepted<RequestError>([&] { size = read_image_cost(file, kOptions).size; });
  if (!is_accepted<RequestError>([&] { image = decode_image(file, kOptions); }))
    return std::nullopt;
  const int64_t pixels = int64_t{size.width} * size.height;
  FOVEAL_CHECK(has_size && image.size == size);
  FOVEAL_CHECK(size.width > 0 && size.height > 0 && pixels <= kOptions.max_pixels);
  FOVEAL_CHECK(std::ssize(image.pixels) == 3 * pixels);
  return image;
}

}  // namespace foveal::fuzz
