#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "media/image/image.h"

namespace foveal::image {

/// How stored pixels must be moved to stand upright: mirrored first, then transposed.
struct Orientation {
  bool mirror_x = false;
  bool mirror_y = false;
  bool transpose = false;

  bool moves_pixels() const { return mirror_x || mirror_y || transpose; }

  /// From the value of the Orientation tag. Any but 1 to 8 leaves the image as it is.
  static Orientation from_tag(uint32_t value);
};

/// The first value of an integer tag in the first directory of EXIF data or of a classic TIFF
/// file. Damaged data has no tags.
std::optional<uint32_t> find_exif_tag(std::string_view exif, uint16_t tag);

/// What EXIF says, or else XMP. Either may be empty.
Orientation read_orientation(std::string_view exif, std::string_view xmp);

ImageSize upright_size(ImageSize stored, Orientation orientation);
Image turn_upright(Image stored, Orientation orientation);

}  // namespace foveal::image
