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

/// What the container says of one packet.
struct Stamp {
  int64_t pts = 0;
  int64_t dts = 0;
  int64_t duration = 0;
  bool is_key = false;
  bool is_hidden = false;
};

/// Removes the jumps of a stream's clock, such as where two MPEG-TS files were joined.
class StreamClock {
 public:
  explicit StreamClock(const Demuxer& demuxer)
      : may_jump_((demuxer.container().iformat->flags & AVFMT_TS_DISCONT) != 0),
        longest_gap_(av_rescale_q(kLongestGapSeconds, {1, 1}, demuxer.track().time_base)) {}

  /// `follows_hole` keeps a gap, which then stands for lost frames.
  void smooth(AVPacket& packet, bool follows_hole) {
    if (!may_jump_ || packet.dts == AV_NOPTS_VALUE) return;
    const int64_t gap = av_sat_sub64(av_sat_add64(packet.dts, shift_), last_.value_or(packet.dts));
    if (gap < 0 || (gap > longest_gap_ && !follows_hole)) {
      shift_ = av_sat_add64(av_sat_sub64(shift_, gap), step_);
    } else if (gap > 0) {
      step_ = gap;
    }
    last_ = packet.dts = av_sat_add64(packet.dts, shift_);
    if (packet.pts != AV_NOPTS_VALUE) packet.pts = av_sat_add64(packet.pts, shift_);
  }

 private:
  static constexpr int kLongestGapSeconds = 10;

  bool may_jump_;
  int64_t longest_gap_;
  std::optional<int64_t> last_;
  int64_t step_ = 1;
  int64_t shift_ = 0;
};

/// Reads all packets. Throws if they are too many, or too few of those that the file should have.
std::vector<Stamp> read_stamps(Demuxer& demuxer, int descriptor, int64_t max_frames) {
  require_few_frames(avformat_index_get_entries_count(&demuxer.track()), max_frames);
  Losses losses(demuxer, descriptor);
  StreamClock clock(demuxer);
  std::vector<Stamp> stamps;
  int64_t following = 0;
  // A stream marks a packet as corrupt on mere suspicion, as at a join, so its decoder gets to try.
  const bool is_stream = demuxer.kind() == Demuxer::Container::kStream;
  const int hiding_flags = AV_PKT_FLAG_DISCARD | (is_stream ? 0 : AV_PKT_FLAG_CORRUPT);
  while (AVPacket* packet = demuxer.next()) {
    require_few_frames(std::ssize(stamps) + 1, max_frames);
    clock.smooth(*packet, is_stream && losses.follows_hole(*packet));
    const int64_t dts = packet->dts == AV_NOPTS_VALUE ? following : packet->dts;
    following = av_sat_add64(dts, std::max<int64_t>(packet->duration, 1));
    losses.add(*packet, packet->pts == AV_NOPTS_VALUE ? dts : packet->pts);
    stamps.push_back({packet->pts, dts, packet->duration, (packet->flags & AV_PKT_FLAG_KEY) != 0,
                      (packet->flags & hiding_flags) != 0});
  }
  if (std::ranges::all_of(stamps, &Stamp::is_hidden)) {
    throw std::runtime_error("its video track holds no frames");
  }
  losses.require_few();
  return stamps;
}

/// A recording may start anywhere, and nothing decodes before its first key frame.
void hide_start_of_stream(std::vector<Stamp>& stamps) {
  const auto key = std::ranges::find_if(
      stamps, [](const Stamp& stamp) { return stamp.is_key && !stamp.is_hidden; });
  if (key == stamps.end() || key == stamps.begin()) return;
  for (auto stamp = stamps.begin(); stamp != stamps.end(); ++stamp) {
    stamp->is_hidden |= stamp < key || (stamp->pts != AV_NOPTS_VALUE && stamp->pts < key->pts);
  }
}

bool may_reorder(AVCodecID codec) {
  const AVCodecDescriptor* descriptor = avcodec_descriptor_get(codec);
  return descriptor && (descriptor->props & AV_CODEC_PROP_REORDER) != 0;
}

}  // namespace

Timeline::Timeline(int descriptor, int64_t max_frames, std::optional<int> track) {
  using enum Demuxer::Container;
  Demuxer demuxer(descriptor, track);
  if (avcodec_parameters_copy(stated_.get(), demuxer.track().codecpar) < 0) throw std::bad_alloc();
  track_ = demuxer.track().index;
  alpha_track_ = demuxer.alpha_track();
  is_image_ = demuxer.kind() == kAnimation || demuxer.is_heif();
  tick_seconds_ = av_q2d(demuxer.track().time_base);

  std::vector<Stamp> stamps = read_stamps(demuxer, descriptor, max_frames);
  const bool is_untimed = demuxer.kind() == kAvi || demuxer.kind() == kStream;
  if (is_untimed) hide_start_of_stream(stamps);
  is_in_decoding_order_ = is_untimed && may_reorder(stated_->codec_id) &&
                          std::ranges::count(stamps, AV_NOPTS_VALUE, &Stamp::pts) > 0;
  // An animation's frames are drawn over each other.
  const bool can_skip = !is_in_decoding_order_ && demuxer.kind() != kAnimation;
  int key = 0;
  int earlier_key = 0;
  for (const Stamp& stamp : stamps) {
    const int index = static_cast<int>(packets_.size());
    const int64_t time =
        is_in_decoding_order_ || stamp.pts == AV_NOPTS_VALUE ? stamp.dts : stamp.pts;
    if (stamp.is_key && can_skip) earlier_key = std::exchange(key, index);
    // A frame that is stored after a key frame but shown before it depends on the previous GOP.
    const bool leads = key < index && time < packets_[key].time;
    packets_.push_back({time, leads ? earlier_key : key});
    if (!stamp.is_hidden) shown_.push_back(index);
  }
  std::ranges::stable_sort(shown_, {}, [&](int index) { return packets_[index].time; });
  is_even_ = is_untimed && is_nearly_even();
  fps_ = measure_fps(av_q2d(demuxer.track().avg_frame_rate),
                     is_even_ && frames() > 1 ? 0 : stamps[shown_.back()].duration * tick_seconds_);
}

bool Timeline::is_nearly_even() const {
  const double step = seconds_to(shown_.back()) / std::max(frames() - 1, 1);
  for (int frame = 1; frame < frames(); ++frame) {
    if (std::abs(seconds_to(shown_[frame]) - frame * step) >= step) return false;
  }
  return true;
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
  if (is_even_) return shown_[std::clamp(frame, 0, frames() - 1)];
  const double seconds = frame / fps_ + slack_seconds(fps_);
  const auto later = std::ranges::upper_bound(shown_.begin() + 1, shown_.end(), seconds, {},
                                              [&](int packet) { return seconds_to(packet); });
  return *(later - 1);
}

}  // namespace foveal
