#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "media/image/image.h"

namespace foveal {

/// A PNG file of 8-bit RGB `pixels`, compressed for speed.
std::string encode_png(std::span<const uint8_t> pixels, ImageSize size);

}  // namespace foveal
