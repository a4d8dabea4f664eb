#pragma once

#include <string>
#include <vector>

#include "base/sha256.h"
#include "chat/options.h"
#include "media/image/image.h"

namespace foveal {

/// An upright image that a caller has already decoded.
struct Pixels {
  ImageSize size;
  int channels = 3;      // 8-bit grey, grey and alpha, RGB, or RGBA.
  std::string samples;   // [height][width][channels]
  std::string icc;       // Its colour profile, if it has one.
  bool is_cmyk = false;  // Then the four channels are inks.

  /// Throws RequestError, without a field, if it is empty or over the pixel limit of image files.
  void check(const DecodeOptions& decoding) const;

  void add_to(Sha256& hash) const;

  /// The image that a lossless file of these samples decodes to.
  Image to_image(const DecodeOptions& decoding) const;
};

/// An image or video that the caller passes as pixels instead of a URL.
struct DecodedMedia {
  std::vector<Pixels> frames;  // An image has one, unless it is an animation.
  VideoOptions clip;           // Describes the video that the frames were taken from.
};

}  // namespace foveal
