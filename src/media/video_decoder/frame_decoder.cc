#include "media/video_decoder/frame_decoder.h"

extern "C" {
#include <libavutil/pixdesc.h>
}

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "media/video_decoder/codecs.h"
#include "media/video_decoder/losses.h"

namespace foveal {
namespace {

void require_within(int64_t max_pixels, int width, int height) {
  if (int64_t{width} * height <= max_pixels) return;
  throw std::runtime_error("its frames are " + std::to_string(width) + "x" +
                           std::to_string(height) + ", over the limit of " +
                           std::to_string(max_pixels) +
                           " pixels; shrink it, or raise VLLM_MAX_IMAGE_PIXELS");
}

Libav<AVCodecContext> open_codec(const AVStream& track, int64_t max_pixels, int threads) {
  const AVCodecParameters& parameters = *track.codecpar;
  const AVCodec* decoder = find_decoder(parameters.codec_id);
  Libav<AVCodecContext> codec = own(avcodec_alloc_context3(decoder));
  if (avcodec_parameters_to_context(codec.get(), &parameters) < 0) throw std::bad_alloc();
  codec->pkt_timebase = track.time_base;
  codec->thread_count = threads;
  // A stream may outgrow its header. libav counts the padding of its buffers too, hence the margin.
  codec->max_pixels = std::min<int64_t>(max_pixels, INT_MAX / 2) * 2;
  // Without strict compliance, libav guesses how deeply frames are reordered, and drops one when it
  // guesses low.
  if (parameters.codec_id == AV_CODEC_ID_H264) codec->strict_std_compliance = FF_COMPLIANCE_STRICT;
  if (avcodec_open2(codec.get(), decoder, nullptr) < 0) {
    throw std::runtime_error("the header of its video track is damaged");
  }
  return codec;
}

}  // namespace

void require_playable(const AVCodecParameters& stated, int64_t max_pixels) {
  find_decoder(stated.codec_id);
  require_within(max_pixels, stated.width, stated.height);
}

uint64_t playing_bytes(const Timeline& timeline, int width, int height, AVPixelFormat format) {
  constexpr uint64_t kFixedBytes = 4 << 20;
  constexpr uint64_t kBytesPerPacket = 128;  // In the timeline and in libav's index.
  constexpr uint64_t kRgbBytes = 2 * uint64_t{3};
  constexpr uint64_t kMostReferencePixels = 180'000'000;  // At the highest level of H.264 and HEVC.
  const uint64_t pixels = uint64_t{1} * std::max(width, 1) * std::max(height, 1);
  const AVCodecID codec = timeline.stated().codec_id;
  const bool refers_far = codec == AV_CODEC_ID_H264 || codec == AV_CODEC_ID_HEVC;
  const uint64_t references =
      refers_far ? std::clamp<uint64_t>(kMostReferencePixels / pixels, 6, 16) : 8;
  // FrameDecoder holds two more frames, and motion vectors add up to half as much again.
  const uint64_t pictures = (references + decoding_threads() + 3) * 3 / 2;
  const uint64_t bits = av_get_padded_bits_per_pixel(av_pix_fmt_desc_get(format));
  return kFixedBytes + kBytesPerPacket * timeline.packets().size() +
         pixels * (pictures * bits / 8 + kRgbBytes);
}

FrameDecoder::FrameDecoder(int descriptor, const Timeline& timeline, std::span<const int> wanted,
                           const video_protocol::Request& request)
    : timeline_(&timeline),
      wanted_(timeline.packets().size()),
      demuxer_(descriptor, timeline.track()),
      codec_(open_codec(demuxer_.track(), request.max_pixels,
                        wanted.empty() ? 1 : decoding_threads())),
      frames_per_sample_(timeline.frames() / std::max<double>(request.sampled_frames, 1)) {
  wanted_[timeline.packet_at(0)] = true;
  for (const int packet : wanted) wanted_[packet] = true;
  picture_ = decode_next();
  if (!picture_) throw std::runtime_error("none of its frames can be decoded");
  require_within(request.max_pixels, picture_->width, picture_->height);
}

// Only the wanted frames are decoded, so the damage is estimated from them. A stream may also leave
// frames out on purpose, where nothing moves; its decoder then reports no error.
void FrameDecoder::advance_to(int packet) {
  constexpr double kNearSeconds = 0.25;
  move_to(packet);
  const double tolerated = tolerated_frames(timeline_->frames(), timeline_->fps());
  const double near = std::clamp(kNearSeconds * timeline_->fps(), 1.0, tolerated);
  if (timeline_->frames_between(picture_->pts, timeline_->packets()[packet].time) > near) {
    lost_frames_ += frames_per_sample_;
  }
  if (met_damage_ && lost_frames_ > tolerated) {
    throw std::runtime_error("it is damaged: many frames cannot be decoded; send the whole file");
  }
}

void FrameDecoder::move_to(int packet) {
  const auto [time, start] = timeline_->packets()[packet];
  if (start > next_packet_) skip_to(start);
  while (picture_->pts < time) {
    if (!upcoming_) upcoming_ = decode_next();
    if (!upcoming_) return;
    if (av_sat_sub64(upcoming_->pts, time) >= av_sat_sub64(time, picture_->pts)) return;
    picture_ = std::move(upcoming_);
  }
}

// The file is in memory, so reading past packets costs little, and unlike seeking it needs no
// index and lands where it should.
void FrameDecoder::skip_to(int packet) {
  avcodec_flush_buffers(codec_.get());
  for (; next_packet_ < packet; ++next_packet_) demuxer_.next();
}

void FrameDecoder::send_packet() {
  AVPacket* packet = next_packet_ < std::ssize(wanted_) ? demuxer_.next() : nullptr;
  if (packet) {
    packet->pts = timeline_->packets()[next_packet_].time;
    // Non-reference frames are skipped only in H.264: in HEVC, a higher layer may refer to one.
    const bool dispensable = codec_->codec_id == AV_CODEC_ID_H264 && !wanted_[next_packet_] &&
                             !timeline_->is_in_decoding_order();
    codec_->skip_frame = dispensable ? AVDISCARD_NONREF : AVDISCARD_DEFAULT;
    ++next_packet_;
    // AV1's decoder passes over zeros without a word.
    const auto is_zero = [](uint8_t byte) { return byte == 0; };
    if (codec_->codec_id != AV_CODEC_ID_RAWVIDEO &&
        std::all_of(packet->data, packet->data + packet->size, is_zero)) {
      met_damage_ = true;
    }
  }
  // A damaged packet costs only its own frame.
  const int result = avcodec_send_packet(codec_.get(), packet);
  if (result == AVERROR(ENOMEM)) throw std::bad_alloc();
  if (result < 0 && result != AVERROR_EOF) met_damage_ = true;
}

Libav<AVFrame> FrameDecoder::decode_next() {
  Libav<AVFrame> frame = own(av_frame_alloc());
  for (;;) {
    const int result = avcodec_receive_frame(codec_.get(), frame.get());
    if (result == 0) {
      if (timeline_->is_in_decoding_order()) frame->pts = timeline_->time_of(frames_decoded_);
      ++frames_decoded_;
      return frame;
    }
    if (result == AVERROR_EOF) {
      // Frames that are timed by their count are timed wrongly if some are missing.
      met_damage_ |= timeline_->is_in_decoding_order() && frames_decoded_ < timeline_->frames();
      return nullptr;
    }
    if (result == AVERROR(ENOMEM)) throw std::bad_alloc();
    if (result == AVERROR(EAGAIN)) {
      send_packet();
    } else {
      met_damage_ = true;
    }
  }
}

}  // namespace foveal
