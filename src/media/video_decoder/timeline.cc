#include "media/video_decoder/timeline.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <utility>

#include "media/video_decoder/demuxer.h"
#include "media/video_decoder/losses.h"

namespace foveal {
namespace {

constexpr double kFallbackFps = 25;  // libav's, for a lone frame of no stated length.

void require_few_frames(int64_t frames, int64_t max_frames) {
  if (frames <= max_frames) return;
  throw std::runtime_error("it has over " + std::to_string(max_frames) +
                           " frames; cut it up, or raise FOVEAL_MAX_VIDEO_FRAMES");
}

}  // namespace

Timeline::Timeline(int descriptor, int64_t max_frames) {
  Demuxer demuxer(descriptor);
  require_few_frames(avformat_index_get_entries_count(&demuxer.track()), max_frames);
  if (avcodec_parameters_copy(stated_.get(), demuxer.track().codecpar) < 0) throw std::bad_alloc();
  tick_seconds_ = av_q2d(demuxer.track().time_base);
  Losses losses(demuxer, descriptor);
  int key = 0;
  int earlier_key = 0;
  int64_t following = 0;
  int64_t last_time = INT64_MIN;
  int64_t last_ticks = 0;
  while (const AVPacket* packet = demuxer.next()) {
    const int index = static_cast<int>(packets_.size());
    require_few_frames(index + 1, max_frames);
    const int64_t time = packet->pts == AV_NOPTS_VALUE ? following : packet->pts;
    following = av_sat_add64(time, std::max<int64_t>(packet->duration, 1));
    if (packet->flags & AV_PKT_FLAG_KEY) earlier_key = std::exchange(key, index);
    // A frame that is stored after a key frame but shown before it depends on the previous GOP.
    const bool leads = key < index && time < packets_[key].time;
    packets_.push_back({time, leads ? earlier_key : key});
    losses.add(*packet, time);
    if (packet->flags & (AV_PKT_FLAG_DISCARD | AV_PKT_FLAG_CORRUPT)) continue;
    shown_.push_back(index);
    if (time >= last_time) {
      last_time = time;
      last_ticks = packet->duration;
    }
  }
  if (shown_.empty()) throw std::runtime_error("its video track holds no frames");
  losses.require_few();
  std::ranges::stable_sort(shown_, {}, [&](int index) { return packets_[index].time; });
  fps_ = measure_fps(av_q2d(demuxer.track().avg_frame_rate), last_ticks * tick_seconds_);
}

double Timeline::seconds_to(int packet) const {
  return av_sat_sub64(packets_[packet].time, packets_[shown_.front()].time) * tick_seconds_;
}

/// How far a time may be off from having been rounded to ticks, here or in an earlier container.
double Timeline::slack_seconds(double fps) const {
  return std::min(std::max(tick_seconds_, 0.001), 0.25 / fps);
}

/// The stated rate is exact where times are rounded, so it stands if the packets bear it out.
double Timeline::measure_fps(double stated_fps, double last_seconds) const {
  const double span = seconds_to(shown_.back());
  const int gaps = frames() - 1;
  if (std::isfinite(stated_fps) && stated_fps > 0 &&
      std::abs(gaps / stated_fps - span) <= slack_seconds(stated_fps)) {
    return stated_fps;
  }
  if (last_seconds > 0) return frames() / (span + last_seconds);
  return span > 0 ? gaps / span : kFallbackFps;
}

int Timeline::frames_between(int64_t time, int64_t other_time) const {
  const auto place = [&](int64_t sought) {
    return std::ranges::lower_bound(shown_, sought, {},
                                    [&](int packet) { return packets_[packet].time; });
  };
  return static_cast<int>(std::abs(place(time) - place(other_time)));
}

int Timeline::packet_at(int frame) const {
  const double seconds = frame / fps_ + slack_seconds(fps_);
  const auto later = std::ranges::upper_bound(shown_.begin() + 1, shown_.end(), seconds, {},
                                              [&](int packet) { return seconds_to(packet); });
  return *(later - 1);
}

}  // namespace foveal
