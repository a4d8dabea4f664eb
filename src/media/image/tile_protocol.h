#pragma once

#include <cstdint>

/// How `foveal-video tiles` decodes the coded images (tiles) of a HEIC, AVIF or JPEG 2000 file.
///
/// Descriptor 0 holds an int64 count of tiles, and for each a Tile and
/// then its Extents. Descriptor 3 holds the file. The program writes each tile to descriptor 1, as
/// [height][width][4] bytes of RGBA. If it gives up, descriptor 2 says why.
namespace foveal::tile_protocol {

enum class Codec : int32_t { kHevc, kAv1, kJpeg2000 };

constexpr int32_t kAsCoded = -1;

struct Extent {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

struct Tile {
  Codec codec = Codec::kHevc;
  int32_t width = 0;
  int32_t height = 0;
  int32_t matrix = kAsCoded;  // From YCbCr to RGB, as a code point of ITU-T H.273.
  int32_t full_range = kAsCoded;
  int32_t luma_only = 0;  // For an alpha plane.
  Extent config;          // The codec's configuration record.
  int64_t extents = 0;
};

}  // namespace foveal::tile_protocol
