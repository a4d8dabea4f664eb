#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "base/types.h"
#include "media/image/bytes.h"
#include "media/image/decoder.h"
#include "media/image/tiff_file.h"

namespace foveal::image {
namespace {

constexpr int kMaxSamples = 8;

enum class Alpha { kNone, kStraight, kPremultiplied };

/// How the pixels are cut up: into tiles, or into strips, which are tiles as wide as the image.
struct Blocks {
  size_t width = 0;
  size_t height = 0;
  size_t row_bytes = 0;
  int planes = 1;
  int samples = 1;  // In one plane.
};

class TiffDecoder final : public Decoder {
 public:
  TiffDecoder(std::string_view bytes, uint64_t directory)
      : file_(bytes, directory),
        bits_(file_.field<uint16_t>(TIFFTAG_BITSPERSAMPLE, 1)),
        samples_(file_.field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1)),
        photometric_(file_.field<uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISWHITE)),
        planar_(file_.field<uint16_t>(TIFFTAG_PLANARCONFIG, 0) == PLANARCONFIG_SEPARATE) {}

  Header read_header() override {
    check_samples();
    return {file_.field<uint32_t>(TIFFTAG_IMAGEWIDTH, 0),
            file_.field<uint32_t>(TIFFTAG_IMAGELENGTH, 0), orientation()};
  }

  ColorProfile color_profile() const override {
    using enum ColorProfile::Samples;
    uint32_t size = 0;
    const char* icc = "";
    TIFFGetField(file_.get(), TIFFTAG_ICCPROFILE, &size, &icc);
    const bool is_grey = colors() == 1 && photometric_ != PHOTOMETRIC_PALETTE;
    if (colors() == 0 && photometric_ != PHOTOMETRIC_YCBCR) return {};  // libtiff converts Lab.
    return {.samples = colors() == 4 ? kCmyk : is_grey ? kGrey : kRgb, .icc = {icc, size}};
  }

  uint64_t scratch_bytes(ImageSize size) const override {
    const Blocks blocks = read_blocks(size);
    const uint64_t band_pixels = size.width * std::min<size_t>(blocks.height, size.height);
    return blocks.row_bytes * blocks.height + band_pixels * (colors() == 0 ? 4 : samples_) +
           library_bytes(blocks);
  }

  void decode(Canvas& canvas) override {
    const Blocks blocks = read_blocks(canvas.size());
    file_.reopen(library_bytes(blocks));
    if (photometric_ == PHOTOMETRIC_YCBCR && !planar_ && samples_ == 3 &&
        file_.field<uint16_t>(TIFFTAG_COMPRESSION, 0) == COMPRESSION_JPEG) {
      TIFFSetField(file_.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
      photometric_ = PHOTOMETRIC_RGB;
    }
    check_block_bytes(blocks);
    if (colors() == 0) return convert_with_libtiff(blocks, canvas);

    const auto [width, height] = canvas.size();
    const Alpha alpha = read_alpha();
    const std::optional<Palette> palette = read_palette();
    const size_t stride = static_cast<size_t>(width) * samples_;
    const ZeroedBytes block(blocks.row_bytes * blocks.height);
    const ZeroedBytes band(stride * std::min<size_t>(blocks.height, height));
    std::vector<uint8_t> scratch(size_t{4} * width);
    for (size_t top = 0; top < static_cast<size_t>(height); top += blocks.height) {
      const size_t rows = std::min(blocks.height, height - top);
      read_band(blocks, top, rows, width, block.data(), band.data());
      for (size_t y = 0; y < rows; ++y) {
        add_row(band.data() + y * stride, alpha, palette, scratch.data(), canvas);
      }
    }
  }

 private:
  /// Samples a pixel, not counting alpha. 0 for the colour spaces that are left to libtiff.
  int colors() const {
    switch (photometric_) {
      case PHOTOMETRIC_MINISWHITE:
      case PHOTOMETRIC_MINISBLACK:
      case PHOTOMETRIC_PALETTE:
        return 1;
      case PHOTOMETRIC_RGB:
        return 3;
      case PHOTOMETRIC_SEPARATED:
        return 4;
      case PHOTOMETRIC_YCBCR:
        return samples_ == 1 ? 1 : 0;
      default:
        return 0;
    }
  }

  void check_samples() const {
    const auto format = file_.field<uint16_t>(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
    if (format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID) {
      throw DecodeError(
          "signed and floating-point samples have no agreed black and white, so "
          "save it with 8 or 16 unsigned bits");
    }
    if (bits_ < 1 || bits_ > (photometric_ == PHOTOMETRIC_PALETTE ? 8 : 16) ||
        samples_ < std::max(colors(), 1) || samples_ > kMaxSamples) {
      throw DecodeError("pixels of {} samples of {} bits are not supported in colour space {}",
                        samples_, bits_, photometric_);
    }
  }

  Orientation orientation() const {
    if (const auto tag = file_.field<uint16_t>(TIFFTAG_ORIENTATION, 0)) {
      return Orientation::from_tag(tag);
    }
    uint32_t size = 0;
    const char* xmp = nullptr;
    TIFFGetField(file_.get(), TIFFTAG_XMLPACKET, &size, &xmp);
    return read_orientation({}, {xmp, size});
  }

  Alpha read_alpha() const {
    uint16_t count = 0;
    const uint16_t* kinds = nullptr;
    TIFFGetField(file_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    if (samples_ == colors() || colors() == 4) return Alpha::kNone;
    if (count > 0 && kinds[0] == EXTRASAMPLE_ASSOCALPHA) return Alpha::kPremultiplied;
    if (count > 0 && kinds[0] == EXTRASAMPLE_UNASSALPHA) return Alpha::kStraight;
    // RGBA is often written without the tag, which libtiff then fills in as "not alpha".
    const bool untagged =
        !TIFFIsBigTIFF(file_.get()) && !file_.directory().has(TIFFTAG_EXTRASAMPLES);
    return untagged && colors() == 3 ? Alpha::kStraight : Alpha::kNone;
  }

  std::optional<Palette> read_palette() const {
    if (photometric_ != PHOTOMETRIC_PALETTE) return std::nullopt;
    const uint16_t* channels[3] = {};
    if (!TIFFGetField(file_.get(), TIFFTAG_COLORMAP, &channels[0], &channels[1], &channels[2])) {
      throw DecodeError("its palette is missing");
    }
    Palette palette{};
    for (int i = 0; i < 1 << bits_; ++i) {
      for (int c = 0; c < 3; ++c) palette[i][c] = channels[c][i] >> 8;
    }
    return palette;
  }

  Blocks read_blocks(ImageSize size) const {
    const size_t width = size.width;
    const size_t height = size.height;
    Blocks blocks{.planes = planar_ ? samples_ : 1, .samples = planar_ ? 1 : samples_};
    if (TIFFIsTiled(file_.get())) {
      blocks.width = file_.field<uint32_t>(TIFFTAG_TILEWIDTH, 0);
      blocks.height = file_.field<uint32_t>(TIFFTAG_TILELENGTH, 0);
    } else {
      blocks.width = width;
      blocks.height = std::min<size_t>(file_.field<uint32_t>(TIFFTAG_ROWSPERSTRIP, height), height);
    }
    // Whole tiles are decoded, so their overhang would otherwise get round the pixel limit.
    const size_t most_pixels = 4 * width * height + (size_t{1} << 24);
    if (blocks.width == 0 || blocks.height == 0 ||
        round_up(width, blocks.width) > most_pixels / round_up(height, blocks.height)) {
      throw DecodeError("tiles of {}x{} do not suit its size", blocks.width, blocks.height);
    }
    blocks.row_bytes = ceil_div<size_t>(blocks.width * blocks.samples * bits_, 8);
    return blocks;
  }

  /// What libtiff and its codecs hold: the blocks that it converts, a copy of one whose bits it
  /// reverses, a dictionary or a JPEG's coefficients, and a fax's runs.
  uint64_t library_bytes(const Blocks& blocks) const {
    const uint64_t block_bytes = blocks.row_bytes * blocks.height;
    const auto compression = file_.field<uint16_t>(TIFFTAG_COMPRESSION, COMPRESSION_NONE);
    const bool streams = compression == COMPRESSION_NONE || compression == COMPRESSION_LZW ||
                         compression == COMPRESSION_PACKBITS ||
                         compression == COMPRESSION_ADOBE_DEFLATE || bits_ == 1;
    const bool reversed = file_.field<uint16_t>(TIFFTAG_FILLORDER, 0) == FILLORDER_LSB2MSB;
    return (colors() == 0 ? block_bytes * (planar_ ? 4 : 1) : 0) +
           (reversed ? file_.bytes().size() : 0) + (streams ? 0 : 2 * block_bytes) +
           32 * blocks.width;
  }

  /// Blocks may share their bytes, as blank ones do, but not so as to multiply the work.
  void check_block_bytes(const Blocks& blocks) const {
    TIFF* tiff = file_.get();
    const uint64_t file_bytes = file_.bytes().size();
    const uint64_t fair_bytes = 2 * blocks.row_bytes * blocks.height + 1024;
    const uint32_t count = TIFFIsTiled(tiff) ? TIFFNumberOfTiles(tiff) : TIFFNumberOfStrips(tiff);
    uint64_t excess_bytes = 0;
    for (uint32_t i = 0; i < count; ++i) {
      const uint64_t bytes = TIFFGetStrileByteCount(tiff, i);
      if (bytes == 0 && file_.field<uint16_t>(TIFFTAG_COMPRESSION, 0) != COMPRESSION_OJPEG) {
        throw DecodeError("part of its pixel data is missing");
      }
      if (slice(file_.bytes(), TIFFGetStrileOffset(tiff, i)).size() < bytes) {
        throw DecodeError("{}", kCutOff);
      }
      excess_bytes += bytes - std::min(bytes, fair_bytes);
      if (excess_bytes > file_bytes) throw DecodeError("its strips or tiles overlap");
    }
  }

  /// Gathers one row of blocks into `band`, as interleaved 8-bit samples.
  void read_band(const Blocks& blocks, size_t top, size_t rows, size_t width, uint8_t* block,
                 uint8_t* band) const {
    TIFF* tiff = file_.get();
    const auto capacity = static_cast<tmsize_t>(blocks.row_bytes * blocks.height);
    for (int plane = 0; plane < blocks.planes; ++plane) {
      for (size_t left = 0; left < width; left += blocks.width) {
        const tmsize_t read =
            TIFFIsTiled(tiff)
                ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, plane), block,
                                      capacity)
                : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), block, capacity);
        if (read < static_cast<tmsize_t>(rows * blocks.row_bytes)) file_.fail();
        file_.require_whole();
        const size_t count = std::min(blocks.width, width - left) * blocks.samples;
        for (size_t y = 0; y < rows; ++y) {
          unpack(block + y * blocks.row_bytes, count, band + (y * width + left) * samples_ + plane,
                 blocks.planes);
        }
      }
    }
  }

  /// Brings samples to 8 bits, and writes them `step` bytes apart. Palette indices keep their
  /// value.
  void unpack(const uint8_t* from, size_t count, uint8_t* to, size_t step) const {
    const int bits = bits_;
    if (bits == 8) {
      for (size_t i = 0; i < count; ++i) to[i * step] = from[i];
    } else if (bits == 16) {
      // libtiff has put these in the machine's byte order.
      for (size_t i = 0; i < count; ++i) {
        uint16_t sample = 0;
        std::memcpy(&sample, from + 2 * i, sizeof sample);
        to[i * step] = sample >> 8;
      }
    } else if (bits > 8) {
      for (size_t i = 0; i < count; ++i) to[i * step] = packed_sample(from, i, bits) >> (bits - 8);
    } else {
      const uint32_t white = photometric_ == PHOTOMETRIC_PALETTE ? 255 : (1U << bits) - 1;
      uint8_t levels[128];
      for (uint32_t level = 0; level < 1U << bits; ++level) levels[level] = level * 255 / white;
      for (size_t i = 0; i < count; ++i) to[i * step] = levels[packed_sample(from, i, bits)];
    }
  }

  void add_row(const uint8_t* from, Alpha alpha, const std::optional<Palette>& palette,
               uint8_t* scratch, Canvas& canvas) const {
    if (colors() == 3 && samples_ == 3) return canvas.add_row(from, PixelFormat::kRgb);
    const int stored_colors = colors();
    const uint8_t invert = photometric_ == PHOTOMETRIC_MINISWHITE ? 255 : 0;
    uint8_t* const end = scratch + size_t{4} * canvas.size().width;
    for (uint8_t* to = scratch; to != end; to += 4, from += samples_) {
      for (int c = 0; c < 3; ++c) {
        to[c] = palette ? (*palette)[from[0]][c] : from[stored_colors == 1 ? 0 : c] ^ invert;
      }
      // The fourth byte is black ink or alpha.
      to[3] = stored_colors == 4 ? from[3] : alpha == Alpha::kNone ? 255 : from[stored_colors];
      if (alpha != Alpha::kPremultiplied || to[3] == 0) continue;
      for (int c = 0; c < 3; ++c) to[c] = std::min(to[c] * 255 / to[3], 255);
    }
    canvas.add_row(scratch, stored_colors == 4 ? PixelFormat::kCmyk : PixelFormat::kRgba);
  }

  /// For YCbCr and Lab. libtiff's general reader is too loose with alpha and depth for the rest.
  void convert_with_libtiff(const Blocks& blocks, Canvas& canvas) const {
    char message[1024] = "";
    TIFFRGBAImage reader{};
    if (!TIFFRGBAImageBegin(&reader, file_.get(), /*stop on errors*/ 1, message)) {
      throw DecodeError("its colour space is not supported");
    }
    const std::unique_ptr<TIFFRGBAImage, void (*)(TIFFRGBAImage*)> owner(&reader, TIFFRGBAImageEnd);
    reader.req_orientation = reader.orientation;  // That is, no flips.

    const size_t width = canvas.size().width;
    const size_t height = canvas.size().height;
    const ZeroedBytes band(sizeof(uint32_t) * width * std::min(blocks.height, height));
    auto* const pixels = reinterpret_cast<uint32_t*>(band.data());
    for (size_t top = 0; top < height; top += blocks.height) {
      const size_t rows = std::min(blocks.height, height - top);
      reader.row_offset = top;
      if (!TIFFRGBAImageGet(&reader, pixels, width, rows)) file_.fail();
      file_.require_whole();
      uint8_t* to = canvas.add_rgb_rows(rows);
      for (size_t i = 0; i < rows * width; ++i) {
        *to++ = TIFFGetR(pixels[i]);
        *to++ = TIFFGetG(pixels[i]);
        *to++ = TIFFGetB(pixels[i]);
      }
    }
  }

  TiffFile file_;
  int bits_;
  int samples_;
  int photometric_;
  bool planar_;
};

}  // namespace

std::unique_ptr<Decoder> make_tiff_decoder(std::string_view bytes) {
  return make_tiff_page_decoder(bytes, TiffDirectory::first(bytes));
}

std::unique_ptr<Decoder> make_tiff_page_decoder(std::string_view bytes, uint64_t directory) {
  return std::make_unique<TiffDecoder>(bytes, directory);
}

}  // namespace foveal::image
