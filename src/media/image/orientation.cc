#include "media/image/orientation.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "media/image/bytes.h"

namespace foveal::image {
namespace {

using namespace std::string_view_literals;

constexpr uint16_t kOrientationTag = 0x112;

/// 0 for a field type that is not an integer.
int integer_size(uint32_t type) {
  constexpr uint32_t kShort = 3, kLong = 4, kSignedShort = 8, kSignedLong = 9;
  if (type == kShort || type == kSignedShort) return 2;
  return type == kLong || type == kSignedLong ? 4 : 0;
}

/// XMP may give the value as an attribute or as an element.
std::optional<uint32_t> find_xmp_orientation(std::string_view xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  for (size_t at = xmp.find(kName); at != std::string_view::npos; at = xmp.find(kName)) {
    xmp.remove_prefix(at + kName.size());
    const size_t value = xmp.starts_with("=\"") ? 2 : xmp.starts_with('>') ? 1 : xmp.size();
    if (value < xmp.size() && xmp[value] >= '0' && xmp[value] <= '9') return xmp[value] - '0';
  }
  return std::nullopt;
}

}  // namespace

Orientation Orientation::from_tag(uint32_t value) {
  return {.mirror_x = value == 2 || value == 3 || value == 7 || value == 8,
          .mirror_y = value == 3 || value == 4 || value == 6 || value == 7,
          .transpose = value >= 5 && value <= 8};
}

std::optional<uint32_t> find_exif_tag(std::string_view exif, uint16_t tag) {
  // Writers leave this prefix out, or repeat it, whatever their container asks for.
  constexpr std::string_view kPrefix = "Exif\0\0"sv;
  while (exif.starts_with(kPrefix)) exif.remove_prefix(kPrefix.size());
  if (!exif.starts_with("II*\0"sv) && !exif.starts_with("MM\0*"sv)) return std::nullopt;
  const ByteOrder order = exif[0] == 'I' ? ByteOrder::kLittle : ByteOrder::kBig;

  constexpr size_t kEntryBytes = 12;
  const std::string_view directory = slice(exif, read_integer(exif, 4, 4, order));
  std::string_view entries =
      slice(directory, 2, kEntryBytes * read_integer(directory, 0, 2, order));
  for (; entries.size() >= kEntryBytes; entries.remove_prefix(kEntryBytes)) {
    if (read_integer(entries, 0, 2, order) != tag) continue;
    const int size = integer_size(read_integer(entries, 2, 2, order));
    const uint64_t bytes = uint64_t{read_integer(entries, 4, 4, order)} * size;
    if (bytes == 0) continue;
    return bytes <= 4 ? read_integer(entries, 8, size, order)
                      : read_integer(exif, read_integer(entries, 8, 4, order), size, order);
  }
  return std::nullopt;
}

Orientation read_orientation(std::string_view exif, std::string_view xmp) {
  std::optional<uint32_t> value = find_exif_tag(exif, kOrientationTag);
  if (!value) value = find_xmp_orientation(xmp);
  return Orientation::from_tag(value.value_or(1));
}

ImageSize upright_size(ImageSize stored, Orientation orientation) {
  return orientation.transpose ? ImageSize{stored.height, stored.width} : stored;
}

Image turn_upright(Image stored, Orientation orientation) {
  if (!orientation.moves_pixels()) return stored;
  const ptrdiff_t row_bytes = ptrdiff_t{3} * stored.size.width;
  const uint8_t* corner = stored.pixels.data() + (orientation.mirror_x ? row_bytes - 3 : 0) +
                          (orientation.mirror_y ? row_bytes * (stored.size.height - 1) : 0);
  ptrdiff_t step_x = orientation.mirror_x ? -3 : 3;
  ptrdiff_t step_y = orientation.mirror_y ? -row_bytes : row_bytes;
  if (orientation.transpose) std::swap(step_x, step_y);

  Image upright{.size = upright_size(stored.size, orientation)};
  upright.pixels.resize(stored.pixels.size());
  const ptrdiff_t width = upright.size.width;
  const ptrdiff_t height = upright.size.height;
  // In bands of rows, so that a transpose uses all of each cache line that it reads.
  const ptrdiff_t band = orientation.transpose ? 64 : 1;
  const ptrdiff_t span = orientation.transpose ? 64 : width;
  for (ptrdiff_t top = 0; top < height; top += band) {
    for (ptrdiff_t left = 0; left < width; left += span) {
      const ptrdiff_t right = std::min(left + span, width);
      for (ptrdiff_t y = top; y < std::min(top + band, height); ++y) {
        uint8_t* row = upright.pixels.data() + 3 * y * width;
        for (ptrdiff_t x = left; x < right; ++x) {
          std::memcpy(row + 3 * x, corner + (y * step_y + x * step_x), 3);
        }
      }
    }
  }
  return upright;
}

}  // namespace foveal::image
