// JPEG 2000: a JP2 file, or a bare codestream. It is decoded as a grid of one tile.

#include <optional>

#include "media/image/boxes.h"
#include "media/image/tile_grid.h"

namespace foveal::image {
namespace {

class Jpeg2000Decoder final : public Decoder {
 public:
  explicit Jpeg2000Decoder(std::string_view bytes) : bytes_(bytes) {}

  Header read_header() override {
    constexpr std::string_view kStartAndSize = "\xff\x4f\xff\x51";
    constexpr std::string_view kEnd = "\xff\xd9";
    const std::string_view stream =
        bytes_.starts_with(kStartAndSize) ? bytes_ : find_box(bytes_, "jp2c");
    // The decoder would show what it has of a stream, and coded data never holds the end marker.
    if (!slice(stream, 0, stream.find_last_not_of('\0') + 1).ends_with(kEnd)) {
      throw DecodeError("{}", kCutOff);
    }
    BoxFields fields(stream);
    if (fields.bytes(4) != kStartAndSize) throw DecodeError("its header is damaged");
    fields.bytes(4);
    const auto coordinate = [&] { return static_cast<int64_t>(fields.integer(4)); };
    const int64_t right = coordinate(), bottom = coordinate();
    const int64_t left = coordinate(), top = coordinate();
    fields.bytes(16);
    components_ = static_cast<int>(fields.integer(2));
    read_colors();
    return {right - left, bottom - top};
  }

  ColorProfile color_profile() const override {
    using enum ColorProfile::Samples;
    const bool is_grey = components_ <= 2 && find_box(find_box(bytes_, "jp2h"), "pclr").empty();
    return {.samples = has_inks_ ? kCmyk : is_grey ? kGrey : kRgb, .icc = std::string(icc_)};
  }

  uint64_t scratch_bytes(ImageSize size) const override { return grid_of(size).scratch_bytes(); }

  void decode(Canvas& canvas) override {
    // The decoder gives four components as they are, whatever they mean.
    const PixelFormat format = has_inks_ ? PixelFormat::kCmyk : PixelFormat::kRgba;
    grid_of(canvas.size()).decode(canvas, [&](int /*y*/, const uint8_t* row) {
      canvas.add_row(row, format);
    });
  }

 private:
  void read_colors() {
    constexpr uint32_t kEnumerated = 1;
    constexpr uint32_t kCmyk = 12, kSrgb = 16, kSycc = 18;
    const std::string_view colr = find_box(find_box(bytes_, "jp2h"), "colr");
    if (read_integer(colr, 0, 1, ByteOrder::kBig) != kEnumerated) {
      icc_ = slice(colr, 3);
      has_inks_ = components_ == 4 && slice(icc_, 16, 4) == "CMYK";
      return;
    }
    const uint32_t space = read_integer(colr, 3, 4, ByteOrder::kBig);
    has_inks_ = components_ == 4 && space == kCmyk;
    if (!has_inks_ && components_ > 2 && space != 0 && (space < kSrgb || space > kSycc)) {
      throw DecodeError("its colour space is not RGB, YCC or CMYK");
    }
  }

  TileGrid grid_of(ImageSize size) const {
    TileGrid grid(bytes_, size, 1);
    grid.add({.codec = tile_protocol::Codec::kJpeg2000,
              .width = size.width,
              .height = size.height,
              .full_range = 1},
             {}, {bytes_});
    return grid;
  }

  std::string_view bytes_;
  std::string_view icc_;
  int components_ = 0;
  bool has_inks_ = false;
};

}  // namespace

std::unique_ptr<Decoder> make_jpeg2000_decoder(std::string_view bytes) {
  return std::make_unique<Jpeg2000Decoder>(bytes);
}

}  // namespace foveal::image
