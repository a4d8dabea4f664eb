#pragma once

#include <string_view>

#include "media/image/bytes.h"

namespace foveal::image {

struct Chunk {
  std::string_view type;
  std::string_view data;  // As much of it as there is.
};

/// Takes a chunk off the front of `rest`, which is part of a PNG file after its signature.
inline Chunk take_png_chunk(std::string_view& rest) {
  const uint64_t length = read_integer(rest, 0, 4, ByteOrder::kBig);
  const Chunk chunk{slice(rest, 4, 4), slice(rest, 8, length)};
  rest = slice(rest, length + 12);
  return chunk;
}

}  // namespace foveal::image
