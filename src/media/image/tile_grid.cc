#include "media/image/tile_grid.h"

#include <algorithm>

#include "media/image/bytes.h"
#include "media/image/decoder.h"
#include "media/image/decoder_process.h"

namespace foveal::image {
namespace {

constexpr std::chrono::minutes kTilesTimeout{2};

template <class T>
void append_raw(const T& value, std::string& to) {
  to.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace

void TileGrid::add(tile_protocol::Tile tile, std::string_view config,
                   const std::vector<std::string_view>& data) {
  if (count_++ == 0) first_ = tile;
  if (tile.width != first_.width || tile.height != first_.height) {
    throw DecodeError("its tiles differ in size");
  }
  // Tiles may share their bytes, as blank ones do, but not so as to multiply the work.
  const auto extent_of = [&](std::string_view part) {
    coded_bytes_ += part.size() + sizeof(tile_protocol::Extent);
    if (coded_bytes_ > 4 * file_.size() + (16 << 20)) throw DecodeError("its tiles overlap");
    if (part.empty()) return tile_protocol::Extent();
    return tile_protocol::Extent{static_cast<uint64_t>(part.begin() - file_.begin()), part.size()};
  };
  tile.config = extent_of(config);
  tile.extents = std::ssize(data);
  append_raw(tile, request_);
  for (const std::string_view part : data) append_raw(extent_of(part), request_);
}

void TileGrid::check() const {
  const int64_t width = int64_t{columns_} * first_.width;
  const int64_t height = count_ / columns_ * first_.height;
  // Whole tiles are decoded, so their overhang would otherwise get round the pixel limit.
  const int64_t most_pixels = int64_t{4} * size_.width * size_.height + (1 << 24);
  if (count_ % columns_ != 0 || width < size_.width || height < size_.height ||
      width > most_pixels / height) {
    throw DecodeError("its {} tiles of {}x{} do not suit its size", count_, first_.width,
                      first_.height);
  }
}

uint64_t TileGrid::scratch_bytes() const {
  constexpr uint64_t kProgramBytes = 8 << 20;
  // The codec's planes and tables, and the tile as RGBA. JPEG 2000 works on 32-bit samples.
  const uint64_t program_bytes_each = first_.codec == tile_protocol::Codec::kJpeg2000 ? 32 : 16;
  return kProgramBytes + 2 * (file_.size() + request_.size()) +
         (program_bytes_each + uint64_t{4} * columns_) * first_.width * first_.height;
}

void TileGrid::decode(const Canvas& canvas,
                      const std::function<void(int y, uint8_t* row)>& on_row) const {
  std::string request;
  append_raw(count_, request);
  DecoderProcess decoder(DecoderProcess::Task::kTiles, request + request_, file_,
                         {kTilesTimeout, scratch_bytes(), [&] { return canvas.cancelled(); }});
  const size_t tile_row_bytes = size_t{4} * first_.width;
  const size_t stride = tile_row_bytes * columns_;
  const ZeroedBytes band(stride * first_.height);
  for (int top = 0; top < size_.height; top += first_.height) {
    for (size_t left = 0; left < stride; left += tile_row_bytes) {
      for (int y = 0; y < first_.height; ++y) {
        decoder.read(band.data() + y * stride + left, tile_row_bytes);
      }
    }
    for (int y = 0; y < std::min(first_.height, size_.height - top); ++y) {
      on_row(top + y, band.data() + y * stride);
    }
  }
}

}  // namespace foveal::image
