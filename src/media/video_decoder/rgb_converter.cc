#include "media/video_decoder/rgb_converter.h"

#include <array>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace foveal {

RgbConverter::RgbConverter(const AVFrame& first)
    : stored_width_(first.width), stored_height_(first.height) {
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

/// As PyAV converts: by the frame's matrix, range, fields and chroma siting, with bilinear chroma,
/// and without tone mapping.
Libav<AVFrame> RgbConverter::to_rgb(const AVFrame& picture) {
  const Libav<AVFrame> source = own(av_frame_clone(&picture));
  source->color_trc = AVCOL_TRC_UNSPECIFIED;
  source->color_primaries = AVCOL_PRI_UNSPECIFIED;
  Libav<AVFrame> rgb = own(av_frame_alloc());
  if (av_frame_copy_props(rgb.get(), source.get()) < 0) throw std::bad_alloc();
  rgb->format = AV_PIX_FMT_RGB24;
  rgb->width = stored_width_;
  rgb->height = stored_height_;
  rgb->colorspace = AVCOL_SPC_RGB;
  rgb->color_range = AVCOL_RANGE_JPEG;
  if (sws_scale_frame(scaler_.get(), rgb.get(), source.get()) < 0) {
    throw std::runtime_error("its colours cannot be converted to RGB; encode it as yuv420p");
  }
  return rgb;
}

std::span<const uint8_t> RgbConverter::convert(const AVFrame& picture) {
  const Libav<AVFrame> rgb = to_rgb(picture);
  const uint8_t* corner = rgb->data[0];
  ptrdiff_t across = 3;
  ptrdiff_t down = rgb->linesize[0];
  if (reverse_columns_) corner += std::exchange(across, -across) * (stored_width_ - 1);
  if (reverse_rows_) corner += std::exchange(down, -down) * (stored_height_ - 1);
  if (transposed_) std::swap(across, down);

  const int columns = width();
  const size_t row_bytes = size_t{3} * columns;
  pixels_.resize(row_bytes * height());
  for (int y = 0; y < height(); ++y) {
    const uint8_t* from = corner + y * down;
    uint8_t* to = pixels_.data() + y * row_bytes;
    if (across == 3) {
      std::memcpy(to, from, row_bytes);
    } else {
      for (int x = 0; x < columns; ++x) std::memcpy(to + 3 * x, from + x * across, 3);
    }
  }
  return pixels_;
}

}  // namespace foveal
