#pragma once

#include <cstdint>
#include <optional>

#include "media/video_decoder/libav.h"

namespace foveal {

/// The packets of a file's video track, in stored order. It reads nothing but its descriptor.
class Demuxer {
 public:
  enum class Container {
    kMp4,
    kMatroska,
    kAvi,
    kAnimation,  // GIF, PNG or WebP.
    kStream,     // The others, which may be recorded or cut from anywhere in a stream.
  };

  /// Reads the track of that index, or else the main one. Throws std::runtime_error unless the file
  /// is in a known container, and has a video track.
  Demuxer(int descriptor, std::optional<int> track);
  Demuxer(const Demuxer&) = delete;
  Demuxer& operator=(const Demuxer&) = delete;

  const AVStream& track() const { return *track_; }

  const AVFormatContext& container() const { return *format_; }

  Container kind() const { return kind_; }

  /// Whether the file is a HEIC or AVIF sequence.
  bool is_heif() const;

  /// The index of the track that holds an AVIF sequence's transparency.
  std::optional<int> alpha_track() const;

  /// For a stream: the time at which the packets so far end, in whichever track.
  double seconds_read() const { return seconds_read_; }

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
  Container kind_ = Container::kStream;
  double seconds_read_ = 0;
};

}  // namespace foveal
