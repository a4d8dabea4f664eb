#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "media/video/protocol.h"
#include "media/video_decoder/demuxer.h"
#include "media/video_decoder/timeline.h"

namespace foveal {

/// Throws std::runtime_error if the codec is unknown, or the frames are said to be too large.
void require_playable(const AVCodecParameters& stated, int64_t max_pixels);

/// An estimate, on the high side, of what decoding such frames and converting them holds.
uint64_t playing_bytes(const Timeline& timeline, int width, int height, AVPixelFormat format);

/// Goes forward through a video, decoding only what the wanted frames need.
class FrameDecoder {
 public:
  /// `wanted` lists every packet that `advance_to` will be given. `timeline` must outlive the
  /// decoder. Throws std::runtime_error if the codec is unknown or no frame decodes.
  FrameDecoder(int descriptor, const Timeline& timeline, std::span<const int> wanted,
               const video_protocol::Request& request);

  /// At first, the video's first frame.
  const AVFrame& picture() const { return *picture_; }

  /// Moves to the frame of `packet`; if that does not decode, to the nearest one that has. Throws
  /// std::runtime_error once such substitutes show that much of the video is damaged.
  void advance_to(int packet);

 private:
  void move_to(int packet);
  void skip_to(int packet);
  void send_packet();

  /// Null at the end of the video.
  Libav<AVFrame> decode_next();

  const Timeline* timeline_;
  std::vector<bool> wanted_;  // By packet.
  Demuxer demuxer_;
  Libav<AVCodecContext> codec_;
  int next_packet_ = 0;
  int frames_decoded_ = 0;
  double frames_per_sample_;  // How many of the video's frames each wanted one stands for.
  double lost_frames_ = 0;    // The frames that wanted ones with no near substitute stand for.
  bool met_damage_ = false;
  Libav<AVFrame> picture_;
  Libav<AVFrame> upcoming_;  // Decoded, but not yet due.
};

}  // namespace foveal
