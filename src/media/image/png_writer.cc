#include "media/image/png_writer.h"

#include <png.h>

#include "base/error.h"

namespace foveal {

std::string encode_png(std::span<const uint8_t> pixels, ImageSize size) {
  FOVEAL_CHECK(pixels.size() == size_t{3} * size.width * size.height);
  png_image header{.version = PNG_IMAGE_VERSION,
                   .width = static_cast<png_uint_32>(size.width),
                   .height = static_cast<png_uint_32>(size.height),
                   .format = PNG_FORMAT_RGB,
                   .flags = PNG_IMAGE_FLAG_FAST};
  png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string file(bytes, '\0');
  if (png_image_write_to_memory(&header, file.data(), &bytes, 0, pixels.data(), 0, nullptr) == 0) {
    throw Error("a PNG file could not be written: {}", header.message);
  }
  file.resize(bytes);
  return file;
}

}  // namespace foveal
