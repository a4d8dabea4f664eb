// An input is a BMP file, or else EXIF or XMP data, which is read alone and inside a JPEG file.

#include "base/file.h"
#include "media/image/orientation.h"
#include "tests/fuzz/pictures.h"

namespace foveal::fuzz {
namespace {

using namespace std::string_view_literals;

void test_metadata(std::string_view input) {
  static const std::string plain = read_text(fixture_folder() / "plain.jpg");
  static const Image stored = checked_decode(plain).value();
  const bool is_xmp = input.starts_with('<');
  const image::Orientation orientation =
      is_xmp ? image::read_orientation("", input) : image::read_orientation(input, "");

  std::string segment(is_xmp ? "http://ns.adobe.com/xap/1.0/\0"sv : "Exif\0\0"sv);
  segment += input;
  const size_t size = segment.size() + 2;
  if (size > 0xffff) return;
  segment.insert(0, {'\xff', '\xe1', static_cast<char>(size >> 8), static_cast<char>(size)});

  // However damaged, metadata can only turn the image.
  const Image upright = checked_decode(std::string(plain).insert(2, segment)).value();
  FOVEAL_CHECK(upright.pixels == image::turn_upright(stored, orientation).pixels);
}

}  // namespace

void test_input(std::string_view input) {
  if (input.starts_with("BM")) {
    checked_decode(input);
  } else {
    test_metadata(input);
  }
}

}  // namespace foveal::fuzz
