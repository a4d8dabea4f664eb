#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "media/video_decoder/libav.h"

namespace foveal {

/// Turns a video's frames into upright 8-bit RGB. Its first frame sets the size and the turn; where
/// the size changes later, as in a recorded call, frames are scaled to the first.
class RgbConverter {
 public:
  explicit RgbConverter(const AVFrame& first);

  int width() const { return transposed_ ? stored_height_ : stored_width_; }
  int height() const { return transposed_ ? stored_width_ : stored_height_; }

  /// [height][width][3], valid until the next call.
  std::span<const uint8_t> convert(const AVFrame& picture);

 private:
  Libav<AVFrame> to_rgb(const AVFrame& picture);

  int stored_width_;
  int stored_height_;
  bool transposed_ = false;
  bool reverse_columns_ = false;  // Of the stored frame, as are the rows.
  bool reverse_rows_ = false;
  Libav<SwsContext> scaler_ = own(sws_alloc_context());
  std::vector<uint8_t> pixels_;
};

}  // namespace foveal
