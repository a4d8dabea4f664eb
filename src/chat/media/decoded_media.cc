#include "chat/media/decoded_media.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "media/image/canvas.h"

namespace foveal {

void Pixels::check(const DecodeOptions& decoding) const {
  if (size.width < 1 || size.height < 1) {
    throw bad_value("", "the image is {}x{}, so it has no pixels", size.width, size.height);
  }
  const int64_t count = int64_t{size.width} * size.height;
  if (count > decoding.max_pixels) {
    throw bad_value("",
                    "the image is {}x{}, over the limit of {} pixels; scale it down, or raise "
                    "VLLM_MAX_IMAGE_PIXELS",
                    size.width, size.height, decoding.max_pixels);
  }
  FOVEAL_CHECK(channels >= 1 && channels <= 4 && (!is_cmyk || channels == 4) &&
               std::cmp_equal(samples.size(), count * channels));
}

void Pixels::add_to(Sha256& hash) const {
  hash.add(size).add(channels).add_bytes(samples).add(is_cmyk).add(icc.size()).add_bytes(icc);
}

Image Pixels::to_image(const DecodeOptions& decoding) const {
  using enum image::PixelFormat;
  const image::PixelFormat format =
      is_cmyk ? kCmyk : std::array{kGrey, kGreyAlpha, kRgb, kRgba}.at(channels - 1);
  const size_t row_bytes = static_cast<size_t>(size.width) * channels;
  using Samples = image::ColorProfile::Samples;
  const auto colors = image::ColorConverter::make({.samples = is_cmyk         ? Samples::kCmyk
                                                              : channels <= 2 ? Samples::kGrey
                                                                              : Samples::kRgb,
                                                   .icc = decoding.convert_to_srgb ? icc : ""});
  image::Canvas canvas(size, decoding.background, nullptr, colors.get());
  for (size_t start = 0; start < samples.size(); start += row_bytes) {
    canvas.add_row(reinterpret_cast<const uint8_t*>(samples.data()) + start, format);
  }
  return std::move(canvas).finish();
}

}  // namespace foveal
