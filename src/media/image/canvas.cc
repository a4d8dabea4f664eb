#include "media/image/canvas.h"

#include <cstring>
#include <utility>

#include "base/error.h"

namespace foveal::image {
namespace {

/// Rounds to nearest, for values up to 255 * 255.
uint8_t divide_by_255(uint32_t value) {
  value += 128;
  return (value + (value >> 8)) >> 8;
}

Rgb blend(Rgb color, uint32_t alpha, Rgb background) {
  if (alpha == 255) return color;
  const auto mix = [&](int i) {
    return divide_by_255(color[i] * alpha + background[i] * (255 - alpha));
  };
  return {mix(0), mix(1), mix(2)};
}

Rgb from_cmyk(const uint8_t* inks) {
  const uint32_t light = 255 - inks[3];
  const auto left = [&](int i) -> uint8_t { return light - divide_by_255(inks[i] * light); };
  return {left(0), left(1), left(2)};
}

template <class ToRgb>
void convert_row(const uint8_t* from, int channels, uint8_t* to, int width, ToRgb to_rgb) {
  for (int x = 0; x < width; ++x, from += channels, to += 3) {
    const Rgb color = to_rgb(from);
    to[0] = color[0];
    to[1] = color[1];
    to[2] = color[2];
  }
}

/// For the formats with inks or alpha.
void add_converted(const uint8_t* samples, PixelFormat format, const ColorConverter& colors,
                   Rgb background, uint8_t* row, int width) {
  if (format == PixelFormat::kCmyk) return colors.convert(samples, row, width);
  const int channels = format == PixelFormat::kRgba ? 4 : 2;
  convert_row(samples, channels, row, width, [channels](const uint8_t* pixel) {
    return channels == 4 ? Rgb{pixel[0], pixel[1], pixel[2]} : Rgb{pixel[0], pixel[0], pixel[0]};
  });
  colors.convert(row, row, width);
  const uint8_t* next = samples;
  convert_row(row, 3, row, width, [&](const uint8_t* pixel) {
    next += channels;
    return blend({pixel[0], pixel[1], pixel[2]}, next[-1], background);
  });
}

}  // namespace

Canvas::Canvas(ImageSize size, Rgb background, std::function<bool()> cancelled,
               const ColorConverter* colors)
    : image_{.size = size},
      background_(background),
      cancelled_(std::move(cancelled)),
      colors_(colors) {
  image_.pixels.reserve(row_bytes() * size.height);
}

void Canvas::check_cancellation() const {
  if (cancelled()) throw bad_value("", "the image's decoding was cancelled");
}

uint8_t* Canvas::add_rgb_rows(int count) {
  check_cancellation();
  const size_t start = image_.pixels.size();
  const size_t end = start + count * row_bytes();
  FOVEAL_CHECK(end <= row_bytes() * image_.size.height);
  image_.pixels.resize(end);
  return image_.pixels.data() + start;
}

void Canvas::add_row(const uint8_t* samples, PixelFormat format) {
  uint8_t* row = add_rgb_rows(1);
  const int width = image_.size.width;
  const Rgb under = background_;
  if (colors_ && format != PixelFormat::kGrey && format != PixelFormat::kRgb) {
    converted_bytes_ += row_bytes();
    if (colors_->takes_inks() == (format == PixelFormat::kCmyk)) {
      return add_converted(samples, format, *colors_, under, row, width);
    }
  }
  switch (format) {
    case PixelFormat::kGrey:
      return convert_row(samples, 1, row, width,
                         [](const uint8_t* pixel) { return Rgb{pixel[0], pixel[0], pixel[0]}; });
    case PixelFormat::kGreyAlpha:
      return convert_row(samples, 2, row, width, [under](const uint8_t* pixel) {
        return blend({pixel[0], pixel[0], pixel[0]}, pixel[1], under);
      });
    case PixelFormat::kRgba:
      return convert_row(samples, 4, row, width, [under](const uint8_t* pixel) {
        return blend({pixel[0], pixel[1], pixel[2]}, pixel[3], under);
      });
    case PixelFormat::kCmyk:
      return convert_row(samples, 4, row, width, from_cmyk);
    case PixelFormat::kRgb:
      std::memcpy(row, samples, row_bytes());
  }
}

void Canvas::add_indexed_row(const uint8_t* indices, const Palette& palette) {
  convert_row(indices, 1, add_rgb_rows(1), image_.size.width,
              [&palette](const uint8_t* index) { return palette[*index]; });
}

Image Canvas::finish() && {
  FOVEAL_CHECK(image_.pixels.size() == row_bytes() * image_.size.height);
  const bool converts = colors_ && !colors_->takes_inks();
  for (size_t at = converted_bytes_; converts && at < image_.pixels.size(); at += row_bytes()) {
    check_cancellation();
    colors_->convert(&image_.pixels[at], &image_.pixels[at], image_.size.width);
  }
  return std::move(image_);
}

}  // namespace foveal::image
