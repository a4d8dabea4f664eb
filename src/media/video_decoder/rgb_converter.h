#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "media/video_decoder/libav.h"

namespace foveal {

/// Relabels a YUV frame as the full-range grey of its first plane, which is how alpha is coded.
void keep_only_luma(AVFrame& frame);

/// Turns the frames of an image format into RGBA, as near as it can to libheif and libavif.
class StillConverter {
 public:
  /// `chroma_filter` is SWS_POINT for HEIC, which leaves no seams between tiles, as in libheif.
  explicit StillConverter(int chroma_filter = SWS_BILINEAR);

  Libav<AVFrame> to_rgba(const AVFrame& picture) {
    return to_rgba(picture, picture.width, picture.height);
  }
  Libav<AVFrame> to_rgba(const AVFrame& picture, int width, int height);

 private:
  Libav<SwsContext> scaler_ = own(sws_alloc_context());
};

/// Turns a video's frames into upright 8-bit RGB, and an animation's into RGBA. Its first frame
/// sets the size and the turn; where the size changes later, as in a recorded call, frames are
/// scaled to the first.
class RgbConverter {
 public:
  RgbConverter(const AVFrame& first, bool is_image);

  int channels() const { return channels_; }
  int width() const { return transposed_ ? stored_height_ : stored_width_; }
  int height() const { return transposed_ ? stored_width_ : stored_height_; }

  /// [height][width][channels], valid until the next call. `alpha`, if not null, is a grey frame.
  std::span<const uint8_t> convert(const AVFrame& picture, const AVFrame* alpha);

 private:
  Libav<AVFrame> to_rgba(const AVFrame& picture, const AVFrame* alpha);

  int channels_;
  int stored_width_;
  int stored_height_;
  bool transposed_ = false;
  bool reverse_columns_ = false;  // Of the stored frame, as are the rows.
  bool reverse_rows_ = false;
  Libav<SwsContext> scaler_ = own(sws_alloc_context());
  StillConverter colors_;
  StillConverter alphas_;
  std::vector<uint8_t> pixels_;
};

}  // namespace foveal
