#include <png.h>
#include <zlib.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <string>

#include "media/image/bytes.h"
#include "media/image/decoder.h"
#include "media/image/png_chunks.h"

namespace foveal::image {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMaxInflatedTextBytes = 1 << 20;

/// What follows the first `count` of the `separator`s in `text`.
std::string_view skip_fields(std::string_view text, char separator, int count) {
  for (int i = 0; i < count; ++i) {
    const size_t end = text.find(separator);
    text = end == std::string_view::npos ? "" : text.substr(end + 1);
  }
  return text;
}

/// As much of the text as is intact and within the limit.
std::string inflate_text(std::string_view packed) {
  std::string text(kMaxInflatedTextBytes, '\0');
  uLongf size = text.size();
  uncompress(reinterpret_cast<Bytef*>(text.data()), &size, unsigned_data(packed), packed.size());
  text.resize(size);
  return text;
}

std::string text_of(const Chunk& chunk) {
  const std::string_view rest = skip_fields(chunk.data, '\0', 1);
  if (chunk.type == "zTXt") return inflate_text(slice(rest, 1));
  if (chunk.type != "iTXt") return std::string(rest);
  const std::string_view text = skip_fields(slice(rest, 2), '\0', 2);
  return rest.starts_with('\0') ? std::string(text) : inflate_text(text);
}

/// ImageMagick and ExifTool may store EXIF as text: three lines of heading, then hexadecimal.
std::string decode_raw_profile(std::string_view text) {
  std::string bytes;
  for (text = skip_fields(text, '\n', 3); text.size() >= 2;) {
    uint8_t byte = 0;
    const char* digits = &text.front();
    const bool is_pair = std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    if (is_pair) bytes += static_cast<char>(byte);
    text.remove_prefix(is_pair ? 2 : 1);
  }
  return bytes;
}

/// Metadata may follow the pixels, where libpng would reach it only by decoding them.
Orientation find_orientation(std::string_view file) {
  std::string_view exif;
  Chunk raw_profile;
  Chunk xmp;
  for (std::string_view rest = slice(file, 8); !rest.empty();) {
    const Chunk chunk = take_png_chunk(rest);
    if (chunk.type == "IEND") break;
    if (chunk.type == "eXIf") exif = chunk.data;
    if (chunk.type == "tEXt" || chunk.type == "zTXt" || chunk.type == "iTXt") {
      if (chunk.data.starts_with("Raw profile type exif\0"sv)) raw_profile = chunk;
      if (chunk.data.starts_with("XML:com.adobe.xmp\0"sv)) xmp = chunk;
    }
  }
  if (!exif.empty()) return read_orientation(exif, text_of(xmp));
  return read_orientation(decode_raw_profile(text_of(raw_profile)), text_of(xmp));
}

/// cICP wins over iCCP. gAMA and cHRM are no profile, and viewers disagree about them.
ColorProfile find_png_profile(std::string_view file, ColorProfile::Samples samples) {
  Chunk icc;
  for (std::string_view rest = slice(file, 8); !rest.empty();) {
    const Chunk chunk = take_png_chunk(rest);
    if (chunk.type == "IDAT") break;
    if (chunk.type == "iCCP") icc = chunk;
    if (chunk.type == "cICP" && chunk.data.size() == 4) {
      const uint8_t* codes = unsigned_data(chunk.data);
      return {.samples = samples, .cicp = Cicp{codes[0], codes[1]}};
    }
  }
  if (icc.data.empty()) return {};
  return {.samples = samples, .icc = inflate_text(slice(skip_fields(icc.data, '\0', 1), 1))};
}

class PngDecoder final : public Decoder {
 public:
  explicit PngDecoder(std::string_view bytes) : bytes_(bytes), unread_(bytes) {}

  ~PngDecoder() override { png_destroy_read_struct(&png_, &info_, nullptr); }

  Header read_header() override {
    trap_.run([&] {
      png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, &trap_, on_error, on_warning);
      info_ = png_create_info_struct(png_);
      if (info_ == nullptr) throw std::bad_alloc();
      png_set_read_fn(png_, this, on_read);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      // Skips every chunk that the pixels do not depend on, compressed ones above all.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(png_, info_);
    });
    return {png_get_image_width(png_, info_), png_get_image_height(png_, info_),
            find_orientation(bytes_)};
  }

  ColorProfile color_profile() const override {
    using enum ColorProfile::Samples;
    const bool has_color = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_COLOR) != 0;
    return find_png_profile(bytes_, has_color ? kRgb : kGrey);
  }

  uint64_t scratch_bytes(ImageSize size) const override {
    if (png_get_interlace_type(png_, info_) == PNG_INTERLACE_NONE) return 0;
    return uint64_t{4} * size.width * size.height;
  }

  void decode(Canvas& canvas) override {
    int passes = 0;
    trap_.run([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    constexpr PixelFormat kFormats[] = {PixelFormat::kGrey, PixelFormat::kGreyAlpha,
                                        PixelFormat::kRgb, PixelFormat::kRgba};
    const PixelFormat format = kFormats[png_get_channels(png_, info_) - 1];
    const size_t row_bytes = png_get_rowbytes(png_, info_);
    const int height = canvas.size().height;

    // An interlaced image is built up over several passes; any other reuses one row.
    const size_t stride = passes > 1 ? row_bytes : 0;
    const ZeroedBytes rows(stride * (height - 1) + row_bytes);
    trap_.run([&] {
      for (int pass = 1; pass <= passes; ++pass) {
        for (int y = 0; y < height; ++y) {
          png_read_row(png_, rows.data() + y * stride, nullptr);
          if (pass == passes) canvas.add_row(rows.data() + y * stride, format);
        }
      }
    });
  }

 private:
  /// libpng starts some messages with the name of a chunk, which is four of the file's bytes.
  static void on_error(png_structp png, const char* message) {
    if (const char* colon = std::strstr(message, ": ")) message = colon + 2;
    static_cast<ErrorTrap*>(png_get_error_ptr(png))->fail(message);
  }

  static void on_warning(png_structp /*png*/, const char* /*message*/) {}

  static void on_read(png_structp png, png_bytep to, size_t size) {
    PngDecoder& self = *static_cast<PngDecoder*>(png_get_io_ptr(png));
    if (size > self.unread_.size()) self.trap_.fail(kCutOff);
    std::copy_n(unsigned_data(self.unread_), size, to);
    self.unread_.remove_prefix(size);
  }

  std::string_view bytes_;
  std::string_view unread_;
  ErrorTrap trap_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
};

}  // namespace

std::unique_ptr<Decoder> make_png_decoder(std::string_view bytes) {
  return std::make_unique<PngDecoder>(bytes);
}

}  // namespace foveal::image
