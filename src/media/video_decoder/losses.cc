#include "media/video_decoder/losses.h"

extern "C" {
#include <libavutil/intreadwrite.h>
#include <libavutil/parseutils.h>
}

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "media/video/last_cluster.h"

namespace foveal {
namespace {

constexpr double kToleratedShare = 0.05;
constexpr double kToleratedSeconds = 3;

[[noreturn]] void refuse_unknown_loss() {
  throw std::runtime_error(
      "it is cut off or damaged, and does not say how long it was; send the whole file, or copy "
      "what is left of it into a new one");
}

/// Zeros stand for what lies outside the file.
std::string bytes_at(int descriptor, int64_t offset, int64_t count) {
  std::string bytes(count, '\0');
  if (pread(descriptor, bytes.data(), bytes.size(), offset) < 0) bytes.assign(count, '\0');
  return bytes;
}

template <class Visit>
void for_each_sample(const AVStream& track, const Visit& visit) {
  const int count = avformat_index_get_entries_count(&track);
  for (int i = 0; i < count; ++i) {
    const AVIndexEntry& sample = *avformat_index_get_entry(const_cast<AVStream*>(&track), i);
    if (sample.size > 0) visit(sample);
  }
}

/// The track's own length if a tag gives it, since sound may go on for longer. 0 if unknown.
double stated_seconds(const Demuxer& demuxer) {
  const int64_t whole = std::max<int64_t>(demuxer.container().duration, 0);
  const AVDictionaryEntry* tag =
      av_dict_get(demuxer.track().metadata, "DURATION", nullptr, AV_DICT_IGNORE_SUFFIX);
  int64_t own = 0;
  const bool is_tagged = tag && av_parse_time(&own, tag->value, 1) >= 0 && own > 0;
  return static_cast<double>(is_tagged ? std::min(own, whole) : whole) / AV_TIME_BASE;
}

}  // namespace

double tolerated_frames(double frames, double fps) {
  return std::max(std::min(frames * kToleratedShare, kToleratedSeconds * fps), 1.0);
}

Losses::Losses(const Demuxer& demuxer, int descriptor)
    : demuxer_(&demuxer), descriptor_(descriptor), file_bytes_(lseek(descriptor, 0, SEEK_END)) {}

// MPEG-TS's demuxer passes over zeros without a word. The others report damage, but perhaps early,
// while they look ahead for the tracks.
bool Losses::follows_hole(const AVPacket& packet) {
  constexpr int kSampleBytes = 512;
  if (!has_hole_ && packet.pos - read_bytes_ > 4 * kSampleBytes) {
    const std::string sample = bytes_at(descriptor_, (read_bytes_ + packet.pos) / 2, kSampleBytes);
    has_hole_ = frames_ > 0 && sample.find_first_not_of('\0') == sample.npos;
  }
  return has_hole_ |= Demuxer::damage_reports() > 0;
}

void Losses::add(const AVPacket& packet, int64_t time) {
  constexpr double kShortestGapSeconds = 0.5;
  has_corrupt_packet_ |= (packet.flags & AV_PKT_FLAG_CORRUPT) != 0;
  if (packet.flags & (AV_PKT_FLAG_DISCARD | AV_PKT_FLAG_CORRUPT)) return;
  const double seconds = static_cast<double>(time) * av_q2d(demuxer_->track().time_base);
  const bool is_stream = demuxer_->kind() == Demuxer::Container::kStream;
  if (is_stream && frames_ > 0) {
    const double gap = seconds - last_seconds_;
    if (gap > std::max(kShortestGapSeconds, 4 * frame_seconds())) skipped_seconds_ += gap;
  } else if (!is_stream && damage_reports_ != Demuxer::damage_reports()) {
    damage_reports_ = Demuxer::damage_reports();
    skipped_seconds_ += std::max(seconds - last_seconds_, 0.0);
  } else if (frames_ == 0) {
    first_seconds_ = seconds;
  }
  last_seconds_ = frames_++ == 0 ? seconds : std::max(last_seconds_, seconds);
  read_bytes_ = std::max<int64_t>(packet.pos, 0) + packet.size;
}

void Losses::require_few() const {
  const double lost = lost_frames();
  if (lost <= tolerated_frames(frames_ + lost, 1 / frame_seconds())) return;
  throw std::runtime_error("it is cut off or damaged: about " +
                           std::to_string(std::lround(100 * lost / (frames_ + lost))) +
                           "% of its frames are missing; send the whole file");
}

double Losses::lost_frames() const {
  switch (demuxer_->kind()) {
    case Demuxer::Container::kMp4:
      return lost_from_mp4();
    case Demuxer::Container::kMatroska:
      return lost_from_matroska();
    case Demuxer::Container::kAvi:
      return lost_from_avi();
    case Demuxer::Container::kStream:
      return lost_from_stream();
    case Demuxer::Container::kAnimation:  // The server has checked that it is whole.
      break;
  }
  return 0;
}

double Losses::frame_seconds() const {
  const double seconds = last_seconds_ - first_seconds_ - skipped_seconds_;
  if (frames_ > 1 && seconds > 0) return seconds / (frames_ - 1);
  const AVRational stated = demuxer_->track().avg_frame_rate;
  return stated.num > 0 && stated.den > 0 ? 1 / av_q2d(stated) : 1;
}

/// An MP4's index lists every frame.
double Losses::lost_from_mp4() const {
  const AVStream& track = demuxer_->track();
  int listed = 0;
  for_each_sample(track, [&](const AVIndexEntry& sample) {
    if (!(sample.flags & AVINDEX_DISCARD_FRAME)) ++listed;
  });
  // The header counts only the frames that it lists itself.
  if (listed > track.nb_frames) require_whole_fragments();
  return std::max(listed - frames_, 0);
}

/// Each fragment has an index of its own, and nothing tells how many more followed a broken one.
void Losses::require_whole_fragments() const {
  const AVFormatContext& container = demuxer_->container();
  int absent = 0;
  int64_t listed_bytes = 0;
  for (const AVStream* track : std::span(container.streams, container.nb_streams)) {
    for_each_sample(*track, [&](const AVIndexEntry& sample) {
      if (sample.pos >= file_bytes_) ++absent;
      listed_bytes = std::max(listed_bytes, av_sat_add64(sample.pos, sample.size));
    });
  }
  // A table for seeking may follow the fragments, and ends in its own size.
  constexpr int kFooterBytes = 16;
  constexpr int kSpareBytes = 1024;
  const std::string footer = bytes_at(descriptor_, file_bytes_ - kFooterBytes, kFooterBytes);
  const int64_t table_bytes = footer.substr(4, 4) == "mfro" ? AV_RB32(&footer[12]) : 0;
  const int64_t unlisted_bytes = file_bytes_ - table_bytes - listed_bytes - kSpareBytes;
  if (absent > 1 || unlisted_bytes > std::llround(file_bytes_ * kToleratedShare)) {
    refuse_unknown_loss();
  }
}

/// Matroska lists no frames, and a gap in time may be meant. So a gap counts only where the
/// demuxer met damage.
double Losses::lost_from_matroska() const {
  double lost_seconds = std::max(skipped_seconds_ - frame_seconds(), 0.0);
  if (damage_reports_ != Demuxer::damage_reports()) {
    const double stated = stated_seconds(*demuxer_);
    if (stated == 0) require_whole_last_cluster();
    lost_seconds += std::max(stated - last_seconds_ - frame_seconds(), 0.0);
  }
  return std::round(lost_seconds / frame_seconds());
}

/// AVI's header gives the track's length in ticks, unless the file was written to a pipe.
double Losses::lost_from_avi() const {
  constexpr int64_t kUnknownLength = 1 << 30;
  const AVStream& track = demuxer_->track();
  if (track.nb_frames >= kUnknownLength) return 0;
  const double stated = static_cast<double>(track.nb_frames) * av_q2d(track.time_base);
  return std::max(std::round((stated - last_seconds_) / frame_seconds()) - 1, 0.0);
}

/// A stream that states no length, such as MPEG-TS, is whole wherever it ends.
double Losses::lost_from_stream() const {
  constexpr double kStatedSlackSeconds = 0.5;  // Writers differ on what a length includes.
  const AVFormatContext& container = demuxer_->container();
  double lost_seconds = has_hole_ || has_corrupt_packet_ ? skipped_seconds_ : 0;
  if (container.duration_estimation_method == AVFMT_DURATION_FROM_STREAM &&
      container.duration > 0) {
    const double stated = static_cast<double>(container.duration) / AV_TIME_BASE;
    lost_seconds += std::max(stated - demuxer_->seconds_read() - kStatedSlackSeconds, 0.0);
  }
  return std::round(lost_seconds / frame_seconds());
}

/// For a live recording, which states no length. One that breaks off in the last block of a cluster
/// cannot be told from a whole one whose last frame is damaged.
void Losses::require_whole_last_cluster() const {
  constexpr int64_t kLongestCluster = 32 << 20;
  const int64_t count = std::min(file_bytes_, kLongestCluster);
  const ClusterEnd end = read_last_cluster(bytes_at(descriptor_, file_bytes_ - count, count));
  const bool is_much = file_bytes_ - read_bytes_ > std::llround(file_bytes_ * kToleratedShare);
  if (end == ClusterEnd::kBlocksMissing || (end == ClusterEnd::kDamaged && is_much)) {
    refuse_unknown_loss();
  }
}

}  // namespace foveal
