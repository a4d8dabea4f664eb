#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace foveal {

struct ImageSize {
  int width = 0;
  int height = 0;

  bool operator==(const ImageSize&) const = default;
};

/// An upright image in 8-bit RGB.
struct Image {
  ImageSize size;
  std::vector<uint8_t> pixels;  // [height][width][3]
};

struct DecodeOptions {
  int64_t max_pixels = 178'956'970;                     // Checked from the header, before decoding.
  std::array<uint8_t, 3> background = {255, 255, 255};  // What transparency is laid on.
  uint64_t tiff_directory = 0;     // For one page of a TIFF: the offset of its directory.
  bool convert_to_srgb = true;     // By the file's colour profile, if it has one.
  bool animation_as_video = true;  // `decode_image` itself always gives the first frame.
};

/// Decodes JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC, AVIF, JPEG 2000 or Netpbm, known by content; of
/// an animation, the first frame. HEIC, AVIF and JPEG 2000 need the program `foveal-video`.
/// Anything else, or anything damaged, is a RequestError that says what was found.
/// It also throws RequestError soon after `cancelled`, which is called often, returns true.
Image decode_image(std::string_view bytes, const DecodeOptions& options,
                   const std::function<bool()>& cancelled = nullptr);

enum class FileKind { kUnknown, kImage, kVideo, kOther };

/// What a file is, by its first bytes. An image is one that `decode_image` takes.
FileKind file_kind(std::string_view bytes);

enum class Resampling { kBilinear, kBicubic, kLanczos };

/// Antialiased resampling in 8 bits, equal to Pillow's byte for byte.
Image resize(Image image, ImageSize size, Resampling resampling);

}  // namespace foveal
