#include "media/video_decoder/rgb_converter.h"

extern "C" {
#include <libavutil/pixdesc.h>
}

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

namespace foveal {
namespace {

/// Converts by the frame's matrix, range, fields and chroma siting, but keeps its primaries and its
/// transfer function.
Libav<AVFrame> scale(SwsContext& scaler, const AVFrame& picture, AVPixelFormat format, int width,
                     int height) {
  const Libav<AVFrame> source = own(av_frame_clone(&picture));
  source->color_trc = AVCOL_TRC_UNSPECIFIED;
  source->color_primaries = AVCOL_PRI_UNSPECIFIED;
  Libav<AVFrame> rgb = own(av_frame_alloc());
  if (av_frame_copy_props(rgb.get(), source.get()) < 0) throw std::bad_alloc();
  rgb->format = format;
  rgb->width = width;
  rgb->height = height;
  rgb->colorspace = AVCOL_SPC_RGB;
  rgb->color_range = AVCOL_RANGE_JPEG;
  if (sws_scale_frame(&scaler, rgb.get(), source.get()) < 0) {
    throw std::runtime_error("its colours cannot be converted to RGB; encode it as yuv420p");
  }
  return rgb;
}

}  // namespace

void keep_only_luma(AVFrame& frame) {
  const int bits = av_pix_fmt_desc_get(static_cast<AVPixelFormat>(frame.format))->comp[0].depth;
  frame.format = av_get_pix_fmt((bits == 8 ? "gray" : "gray" + std::to_string(bits)).c_str());
  frame.colorspace = AVCOL_SPC_UNSPECIFIED;
  frame.color_range = AVCOL_RANGE_JPEG;
}

StillConverter::StillConverter(int chroma_filter) {
  scaler_->flags = chroma_filter | SWS_ACCURATE_RND | SWS_FULL_CHR_H_INT;
  scaler_->dither = SWS_DITHER_NONE;
}

Libav<AVFrame> StillConverter::to_rgba(const AVFrame& picture, int width, int height) {
  const Libav<AVFrame> centred = own(av_frame_clone(&picture));
  centred->chroma_location = AVCHROMA_LOC_CENTER;
  return scale(*scaler_, *centred, AV_PIX_FMT_RGBA, width, height);
}

RgbConverter::RgbConverter(const AVFrame& first, bool is_image)
    : channels_(is_image ? 4 : 3), stored_width_(first.width), stored_height_(first.height) {
  scaler_->flags = SWS_BILINEAR;
  std::array<int32_t, 9> matrix{};
  const AVFrameSideData* turn = av_frame_get_side_data(&first, AV_FRAME_DATA_DISPLAYMATRIX);
  if (!turn || turn->size < sizeof matrix) return;
  std::memcpy(matrix.data(), turn->data, sizeof matrix);
  // It shows (x, y) at (m0 x + m3 y, m1 x + m4 y). The nearest quarter turn is taken.
  transposed_ = std::llabs(matrix[1]) > std::llabs(matrix[0]);
  reverse_columns_ = matrix[transposed_ ? 1 : 0] < 0;
  reverse_rows_ = matrix[transposed_ ? 3 : 4] < 0;
}

Libav<AVFrame> RgbConverter::to_rgba(const AVFrame& picture, const AVFrame* alpha) {
  Libav<AVFrame> rgba = colors_.to_rgba(picture, stored_width_, stored_height_);
  if (!alpha) return rgba;
  const Libav<AVFrame> luma = own(av_frame_clone(alpha));
  keep_only_luma(*luma);
  const Libav<AVFrame> grey = alphas_.to_rgba(*luma, stored_width_, stored_height_);
  for (ptrdiff_t y = 0; y < stored_height_; ++y) {
    for (ptrdiff_t x = 0; x < stored_width_; ++x) {
      rgba->data[0][y * rgba->linesize[0] + 4 * x + 3] =
          grey->data[0][y * grey->linesize[0] + 4 * x];
    }
  }
  return rgba;
}

// A video is converted as PyAV does it: with bilinear chroma, and without tone mapping.
std::span<const uint8_t> RgbConverter::convert(const AVFrame& picture, const AVFrame* alpha) {
  const Libav<AVFrame> rgb =
      channels_ == 4 ? to_rgba(picture, alpha)
                     : scale(*scaler_, picture, AV_PIX_FMT_RGB24, stored_width_, stored_height_);
  const uint8_t* corner = rgb->data[0];
  ptrdiff_t across = channels_;
  ptrdiff_t down = rgb->linesize[0];
  if (reverse_columns_) corner += std::exchange(across, -across) * (stored_width_ - 1);
  if (reverse_rows_) corner += std::exchange(down, -down) * (stored_height_ - 1);
  if (transposed_) std::swap(across, down);

  const int columns = width();
  const size_t row_bytes = static_cast<size_t>(channels_) * columns;
  pixels_.resize(row_bytes * height());
  for (int y = 0; y < height(); ++y) {
    const uint8_t* from = corner + y * down;
    uint8_t* to = pixels_.data() + y * row_bytes;
    if (across == channels_) {
      std::memcpy(to, from, row_bytes);
    } else {
      for (ptrdiff_t x = 0; x < columns; ++x) {
        std::copy_n(from + x * across, channels_, to + x * channels_);
      }
    }
  }
  return pixels_;
}

}  // namespace foveal
