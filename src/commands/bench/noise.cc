#include "commands/bench/noise.h"

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

// jpeglib.h needs <cstdio> first.
#include <jpeglib.h>

#include "base/random.h"
#include "media/source/base64.h"

namespace foveal::load {
namespace {

/// A JPEG of random pixels, at libjpeg's default quality as Pillow writes it. The sides must be
/// within libjpeg's limits.
std::string noise_in_base64(int width, int height, uint64_t key) {
  jpeg_compress_struct jpeg;
  jpeg_error_mgr errors;
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&jpeg, &bytes, &size);
  jpeg.image_width = width;
  jpeg.image_height = height;
  jpeg.input_components = 3;
  jpeg.in_color_space = JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  std::vector<uint64_t> words((3 * width + 7) / 8);
  for (uint64_t counter = 0; jpeg.next_scanline < jpeg.image_height;) {
    for (uint64_t& word : words) word = random_bits(key, counter++);
    auto* row = reinterpret_cast<JSAMPLE*>(words.data());
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  const std::unique_ptr<unsigned char, void (*)(void*)> owner(bytes, std::free);
  return encode_base64({reinterpret_cast<const char*>(bytes), size});
}

}  // namespace

std::string noise_url(const MediaShape& shape, uint64_t key) {
  std::string url = shape.frames > 1 ? "data:video/jpeg;base64" : "data:image/jpeg;base64";
  for (int frame = 0; frame < shape.frames; ++frame) {
    url += ',';
    url += noise_in_base64(shape.width, shape.height, random_bits(key, frame));
  }
  return url;
}

}  // namespace foveal::load
