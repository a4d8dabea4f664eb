#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "media/image/canvas.h"
#include "media/image/tile_protocol.h"

namespace foveal::image {

/// An image as a grid of equal tiles, each coded by itself. The program `foveal-video` decodes
/// them, so that their codecs never run in the server.
class TileGrid {
 public:
  /// The tiles may overhang `size`. `file` must outlive the grid.
  TileGrid(std::string_view file, ImageSize size, int columns)
      : file_(file), size_(size), columns_(columns) {}

  ImageSize size() const { return size_; }

  /// Adds the next tile, row by row. `config` and `data` lie in the file.
  void add(tile_protocol::Tile tile, std::string_view config,
           const std::vector<std::string_view>& data);

  /// Throws DecodeError unless the tiles cover the image, with little to spare.
  void check() const;

  /// The most that `decode` holds, here and in the program.
  uint64_t scratch_bytes() const;

  /// Gives `on_row` each row, as RGBA. Throws RequestError, also once `canvas` is cancelled.
  void decode(const Canvas& canvas, const std::function<void(int y, uint8_t* row)>& on_row) const;

 private:
  std::string_view file_;
  ImageSize size_;
  int columns_;
  tile_protocol::Tile first_;
  int64_t count_ = 0;
  uint64_t coded_bytes_ = 0;
  std::string request_;  // The tiles, as the program reads them.
};

}  // namespace foveal::image
