#pragma once

#include <cstdint>

#include "media/video_decoder/libav.h"

namespace foveal {

/// The packets of a file's video track, in stored order. It reads nothing but its descriptor.
class Demuxer {
 public:
  /// Throws std::runtime_error unless the file is MP4, MOV, WebM or MKV, and has a video track.
  explicit Demuxer(int descriptor);
  Demuxer(const Demuxer&) = delete;
  Demuxer& operator=(const Demuxer&) = delete;

  const AVStream& track() const { return *track_; }

  const AVFormatContext& container() const { return *format_; }

  /// How often libav has met damage in a container, in this process. It skips to the next sound
  /// part, and says so only in its log.
  static int damage_reports();

  /// Valid until the next call. Null at the end, or where the file breaks off.
  AVPacket* next();

 private:
  static int read(void* self, uint8_t* to, int bytes);
  static int64_t seek(void* self, int64_t offset, int whence);

  int descriptor_;
  int64_t offset_ = 0;
  Libav<AVIOContext> input_;
  Libav<AVFormatContext> format_;
  Libav<AVPacket> packet_ = own(av_packet_alloc());
  AVStream* track_ = nullptr;
};

}  // namespace foveal
