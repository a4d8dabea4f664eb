#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "media/video_decoder/libav.h"

namespace foveal {

/// When each of a video's frames is shown, from one pass over its packets. Headers may be silent
/// about length and rate, as a browser's recording is.
class Timeline {
 public:
  struct Packet {
    int64_t time = 0;  // In the track's ticks.
    int start = 0;     // The packet from which decoding can reach this one.
  };

  /// Throws std::runtime_error for a video without frames, with over `max_frames`, or of which much
  /// is missing. `track` is as for Demuxer.
  Timeline(int descriptor, int64_t max_frames, std::optional<int> track = std::nullopt);

  int track() const { return track_; }
  std::optional<int> alpha_track() const { return alpha_track_; }

  /// Whether the file is an animation in an image format.
  bool is_image() const { return is_image_; }

  /// Whether packets tell only when they are decoded, as in AVI, although the codec may reorder
  /// frames. The decoder must then start from the first, and its nth frame is shown at
  /// `time_of(n)`.
  bool is_in_decoding_order() const { return is_in_decoding_order_; }
  int64_t time_of(int frame) const { return packets_[shown_[std::min(frame, frames() - 1)]].time; }

  int frames() const { return static_cast<int>(shown_.size()); }
  double fps() const { return fps_; }

  /// What the container says of the track, which its frames may belie.
  const AVCodecParameters& stated() const { return *stated_; }

  /// In stored order.
  const std::vector<Packet>& packets() const { return packets_; }

  /// The packet whose frame is on screen `frame` / fps seconds after the first.
  int packet_at(int frame) const;

  /// How many frames are shown from the earlier of two times up to the later.
  int frames_between(int64_t time, int64_t other_time) const;

 private:
  bool is_nearly_even() const;
  double seconds_to(int packet) const;
  double slack_seconds(double fps) const;
  double measure_fps(double stated_fps, double last_seconds) const;

  Libav<AVCodecParameters> stated_ = own(avcodec_parameters_alloc());
  std::vector<Packet> packets_;
  std::vector<int> shown_;  // By time, without the packets that an edit list hides.
  int track_ = 0;
  std::optional<int> alpha_track_;
  bool is_image_ = false;
  bool is_in_decoding_order_ = false;
  // The times of AVI and of streams are coarse. If no frame is a whole step from where a constant
  // rate would put it, the rate is taken as constant.
  bool is_even_ = false;
  double tick_seconds_ = 0;
  double fps_ = 0;
};

}  // namespace foveal
