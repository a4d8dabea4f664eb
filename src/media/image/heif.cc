// HEIC and AVIF: the primary image of a HEIF file, with its alpha plane, crop, rotation and
// mirroring. EXIF's orientation only repeats those, and does not count.

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "media/image/heif_items.h"
#include "media/image/tile_grid.h"

namespace foveal::image {
namespace {

constexpr size_t kNclxBytes = 7;  // Primaries, transfer function, matrix and range.

/// A rectangle of the stored image.
struct Aperture {
  int left = 0;
  int top = 0;
  ImageSize size;
};

ImageSize read_heif_size(BoxFields fields, int bytes_each) {
  constexpr uint64_t kLongestSide = 1 << 24;
  const uint64_t width = fields.integer(bytes_each);
  const uint64_t height = fields.integer(bytes_each);
  if (std::min(width, height) == 0 || std::max(width, height) > kLongestSide) {
    throw DecodeError("its size is {}x{}", width, height);
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

ImageSize coded_size(const HeifItem& item) {
  return read_heif_size(BoxFields(slice(item.property("ispe"), 4)), 4);
}

void require_data(const HeifItem& item) {
  if (item.lacks_data || item.extents.empty()) throw DecodeError("{}", kCutOff);
}

/// What follows `kind` in a `colr` property of the image, or else of its first tile.
std::string_view find_color(const HeifItems& items, const HeifItem& image, std::string_view kind) {
  for (const HeifItem* item :
       {&image, image.inputs.empty() ? &image : &items.at(image.inputs[0])}) {
    for (const Box& box : item->properties) {
      if (box.type == "colr" && box.content.starts_with(kind)) return box.content.substr(4);
    }
  }
  return {};
}

void add_coded_item(const HeifItem& item, tile_protocol::Tile tile, TileGrid& grid) {
  const bool is_hevc = item.type == "hvc1";
  if (!is_hevc && item.type != "av01") {
    throw DecodeError("its main image is neither HEVC nor AV1, nor a grid of such tiles");
  }
  require_data(item);
  const ImageSize size = coded_size(item);
  tile.codec = is_hevc ? tile_protocol::Codec::kHevc : tile_protocol::Codec::kAv1;
  tile.width = size.width;
  tile.height = size.height;
  grid.add(tile, item.property(is_hevc ? "hvcC" : "av1C"), item.extents);
}

/// `coding` says how the samples of each tile become RGB.
TileGrid tiles_of(std::string_view file, const HeifItems& items, const HeifItem& image,
                  const tile_protocol::Tile& coding) {
  if (image.type != "grid") {
    TileGrid grid(file, coded_size(image), 1);
    add_coded_item(image, coding, grid);
    grid.check();
    return grid;
  }
  require_data(image);
  BoxFields fields(image.extents[0]);
  const bool is_wide = (fields.integer(2) & 1) != 0;
  fields.bytes(1);  // The rows follow from the tiles.
  const int columns = static_cast<int>(fields.integer(1)) + 1;
  TileGrid grid(file, read_heif_size(fields, is_wide ? 4 : 2), columns);
  for (const uint32_t id : image.inputs) add_coded_item(items.at(id), coding, grid);
  grid.check();
  return grid;
}

bool is_alpha_plane(const HeifItem& item) {
  const std::string_view name = slice(item.property("auxC"), 4);
  return name.starts_with("urn:mpeg:mpegB:cicp:systems:auxiliary:alpha") ||
         name.starts_with(std::string_view("urn:mpeg:hevc:2015:auxid:1\0", 27));
}

bool is_monochrome(const HeifItem& coded) {
  if (coded.type == "av01") {
    return (read_integer(coded.property("av1C"), 2, 1, ByteOrder::kBig) & 0x10) != 0;
  }
  return (read_integer(coded.property("hvcC"), 16, 1, ByteOrder::kBig) & 3) == 0;
}

class HeifDecoder final : public Decoder {
 public:
  explicit HeifDecoder(std::string_view bytes)
      : items_(bytes), image_(&items_.primary()), colors_(color_tiles(bytes)) {
    for (const uint32_t id : image_->auxiliaries) {
      if (alpha_ || !is_alpha_plane(items_.at(id))) continue;
      alpha_ = tiles_of(bytes, items_, items_.at(id), {.full_range = 1, .luma_only = 1});
    }
  }

  Header read_header() override {
    aperture_.size = colors_.size();
    for (const Box& box : image_->properties) {
      if (box.type == "clap") crop(BoxFields(box.content));
      if (box.type == "imir") mirror((BoxFields(box.content).integer(1) & 1) != 0);
      const uint64_t quarter_turns = box.type == "irot" ? BoxFields(box.content).integer(1) & 3 : 0;
      for (uint64_t turn = 0; turn < quarter_turns; ++turn) {  // Anticlockwise.
        orientation_.transpose = !orientation_.transpose;
        mirror(false);
      }
    }
    // The limit on pixels applies to the result, so a crop must not hide much more.
    const auto area = [](ImageSize size) { return int64_t{size.width} * size.height; };
    const int64_t most = 4 * area(aperture_.size) + (1 << 24);
    if (area(colors_.size()) > most || (alpha_ && area(alpha_->size()) > most)) {
      throw DecodeError("it holds far more pixels than it shows");
    }
    return {aperture_.size.width, aperture_.size.height, orientation_};
  }

  ColorProfile color_profile() const override {
    const HeifItem& coded = image_->type == "grid" ? items_.at(image_->inputs.at(0)) : *image_;
    ColorProfile profile{.icc = std::string(find_color(items_, *image_, "prof"))};
    if (profile.icc.empty()) profile.icc = find_color(items_, *image_, "rICC");
    if (is_monochrome(coded)) profile.samples = ColorProfile::Samples::kGrey;
    if (BoxFields nclx(find_color(items_, *image_, "nclx")); nclx.rest().size() >= kNclxBytes) {
      profile.cicp = {static_cast<int>(nclx.integer(2)), static_cast<int>(nclx.integer(2))};
    }
    return profile;
  }

  uint64_t scratch_bytes(ImageSize /*size*/) const override {
    if (!alpha_) return colors_.scratch_bytes();
    return uint64_t{1} * alpha_->size().width * alpha_->size().height +
           std::max(colors_.scratch_bytes(), alpha_->scratch_bytes());
  }

  void decode(Canvas& canvas) override {
    std::vector<uint8_t> plane;
    if (alpha_) {
      const int width = alpha_->size().width;
      plane.reserve(size_t{1} * width * alpha_->size().height);
      alpha_->decode(canvas, [&](int /*y*/, const uint8_t* row) {
        for (int x = 0; x < width; ++x) plane.push_back(row[size_t{4} * x]);
      });
    }
    colors_.decode(canvas, [&](int y, uint8_t* row) {
      if (y < aperture_.top || y >= aperture_.top + aperture_.size.height) return;
      if (alpha_) add_alpha(plane, alpha_->size(), y, row);
      canvas.add_row(row + size_t{4} * aperture_.left, PixelFormat::kRgba);
    });
  }

 private:
  TileGrid color_tiles(std::string_view file) const {
    tile_protocol::Tile coding;
    if (BoxFields nclx(find_color(items_, *image_, "nclx")); nclx.rest().size() >= kNclxBytes) {
      nclx.bytes(4);
      coding.matrix = static_cast<int32_t>(nclx.integer(2));
      coding.full_range = static_cast<int32_t>(nclx.integer(1) >> 7);
    }
    return tiles_of(file, items_, *image_, coding);
  }

  /// Mirrors the image as it stands after the transformations so far.
  void mirror(bool left_to_right) {
    bool& flag =
        left_to_right != orientation_.transpose ? orientation_.mirror_x : orientation_.mirror_y;
    flag = !flag;
  }

  /// A clean aperture has a size, and its centre's offset from the image's, as four fractions.
  void crop(BoxFields clap) {
    const auto fraction = [&] {
      const auto numerator = static_cast<int32_t>(clap.integer(4));
      return numerator / static_cast<double>(std::max<uint64_t>(clap.integer(4), 1));
    };
    double width = fraction(), height = fraction(), right = fraction(), down = fraction();
    if (orientation_.transpose) {
      std::swap(width, height);
      std::swap(right, down);
    }
    const auto narrow = [](int& start, int& length, double kept, double offset) {
      const double first = std::clamp(std::floor((length - kept) / 2 + offset), 0.0, length - 1.0);
      length = static_cast<int>(std::clamp(std::round(kept), 0.0, length - first));
      start += static_cast<int>(first);
      if (length == 0) throw DecodeError("its crop is empty");
    };
    narrow(aperture_.left, aperture_.size.width, width, orientation_.mirror_x ? -right : right);
    narrow(aperture_.top, aperture_.size.height, height, orientation_.mirror_y ? -down : down);
  }

  /// The plane may have another size than the colours.
  void add_alpha(const std::vector<uint8_t>& plane, ImageSize size, int y, uint8_t* row) const {
    const auto [width, height] = colors_.size();
    const uint8_t* from = &plane[int64_t{y} * size.height / height * size.width];
    for (int64_t x = 0; x < width; ++x, row += 4) {
      row[3] = from[x * size.width / width];
      if (!image_->is_premultiplied || row[3] == 0) continue;
      for (int c = 0; c < 3; ++c) row[c] = std::min((row[c] * 255 + row[3] / 2) / row[3], 255);
    }
  }

  HeifItems items_;
  const HeifItem* image_;
  TileGrid colors_;
  std::optional<TileGrid> alpha_;
  Aperture aperture_;
  Orientation orientation_;
};

}  // namespace

std::unique_ptr<Decoder> make_heif_decoder(std::string_view bytes) {
  return std::make_unique<HeifDecoder>(bytes);
}

}  // namespace foveal::image
