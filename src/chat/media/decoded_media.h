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
  int channels = 3;     // 8-bit grey, grey and alpha, RGB, or RGBA.
  std::string samples;  // [height][width][channels]

  /// Holds it to the limits on files. Throws RequestError, without a field.
  void check(const DecodeOptions& decoding) const;

  void add_to(Sha256& hash) const;

  /// The image that a lossless file of these samples decodes to.
  Image to_image(const DecodeOptions& decoding) const;
};

/// The content of a part that has no URL.
struct DecodedMedia {
  std::vector<Pixels> frames;  // An image has one.
  VideoOptions clip;           // Of a video: the clip that the frames were taken from.
};

}  // namespace foveal
