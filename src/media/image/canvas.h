#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "media/image/color_profile.h"
#include "media/image/image.h"

namespace foveal::image {

using Rgb = std::array<uint8_t, 3>;

/// What each index shows.
using Palette = std::array<Rgb, 256>;

/// Interleaved 8-bit samples. Alpha is not premultiplied, and 255 is full ink.
enum class PixelFormat { kGrey, kGreyAlpha, kRgb, kRgba, kCmyk };

/// Collects a decoder's rows, top first, as opaque RGB. Its conversions round as Pillow's do.
/// Memory is touched only as rows arrive.
class Canvas {
 public:
  /// Adding a row throws RequestError once `cancelled`, if given, is true. `colors`, if given,
  /// converts the samples before they are laid on the background, and must outlive the canvas.
  Canvas(ImageSize size, Rgb background, std::function<bool()> cancelled = nullptr,
         const ColorConverter* colors = nullptr);

  /// For a decoder that works long before its first row.
  bool cancelled() const { return cancelled_ && cancelled_(); }

  ImageSize size() const { return image_.size; }
  size_t row_bytes() const { return size_t{3} * image_.size.width; }

  /// Adds black rows for the caller to fill. They stay where they are.
  uint8_t* add_rgb_rows(int count);

  void add_row(const uint8_t* samples, PixelFormat format);
  void add_indexed_row(const uint8_t* indices, const Palette& palette);

  Image finish() &&;

 private:
  void check_cancellation() const;

  Image image_;
  Rgb background_;
  std::function<bool()> cancelled_;
  const ColorConverter* colors_;
  size_t converted_bytes_ = 0;  // Rows without alpha or inks are converted only by `finish`.
};

}  // namespace foveal::image
