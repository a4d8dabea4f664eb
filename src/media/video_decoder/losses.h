#pragma once

#include <cstdint>

#include "media/video_decoder/demuxer.h"

namespace foveal {

/// How many of a video's frames may be lost without a refusal: a twentieth, up to 3 seconds' worth,
/// and always one.
double tolerated_frames(double frames, double fps);

/// Finds how much of a video a cut-off or damaged container has lost, by comparing the packets that
/// it yields with what it says of itself. libav reads such a file as a shorter video.
class Losses {
 public:
  /// `demuxer` reads `descriptor`, has yielded no packet yet, and must outlive this.
  Losses(const Demuxer& demuxer, int descriptor);

  /// Takes each packet as it is read. `time` is in the track's ticks.
  void add(const AVPacket& packet, int64_t time);

  /// Whether part of a stream before `packet`, which is yet to be added, has been unreadable. A
  /// jump in time is then a loss, and no join of two recordings.
  bool follows_hole(const AVPacket& packet);

  /// After the last packet, throws std::runtime_error if more is lost than is tolerated, or if the
  /// file breaks off well before its end and does not say how long it was.
  void require_few() const;

 private:
  double frame_seconds() const;
  double lost_frames() const;
  double lost_from_mp4() const;
  double lost_from_matroska() const;
  double lost_from_avi() const;
  double lost_from_stream() const;
  void require_whole_fragments() const;
  void require_whole_last_cluster() const;

  const Demuxer* demuxer_;
  int descriptor_;
  int64_t file_bytes_;
  int damage_reports_ = Demuxer::damage_reports();  // As of the last packet.
  bool has_hole_ = false;
  bool has_corrupt_packet_ = false;
  int frames_ = 0;
  double first_seconds_ = 0;
  double last_seconds_ = 0;
  double skipped_seconds_ = 0;  // Of the gaps where the demuxer may have passed over damage.
  int64_t read_bytes_ = 0;      // Up to the end of the last packet.
};

}  // namespace foveal
