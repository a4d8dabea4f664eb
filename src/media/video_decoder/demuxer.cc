#include "media/video_decoder/demuxer.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdarg>
#include <span>
#include <stdexcept>
#include <string_view>

#include "media/video_decoder/codecs.h"

namespace foveal {
namespace {

constexpr int kInputBufferBytes = 1 << 16;

/// Only containers that hold their own data: no playlist, and nothing that lists other files.
constexpr const char* kContainers =
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,ivf,rm,dv,swf,wtv,yuv4mpegpipe,gif,apng,"
    "webp_anim,h264,hevc,m4v,mpegvideo,h263,obu,mjpeg,jpeg_pipe,mpjpeg";

std::atomic<int> container_errors = 0;

/// It prints nothing, since libav's messages may quote the file.
void count_container_errors(void* source, int level, const char* /*format*/, va_list /*values*/) {
  const bool is_container = source && *static_cast<const AVClass**>(source) == avformat_get_class();
  if (is_container && level <= AV_LOG_ERROR) ++container_errors;
}

Libav<AVFormatContext> open_container(AVIOContext* input) {
  AVFormatContext* format = own(avformat_alloc_context()).release();
  format->pb = input;
  format->format_whitelist = av_strdup(kContainers);
  format->codec_whitelist = av_strdup(decoder_whitelist().c_str());
  format->skip_estimate_duration_from_pts = 1;
  format->io_open = [](AVFormatContext*, AVIOContext**, const char*, int, AVDictionary**) {
    return AVERROR(EPERM);
  };
  if (avformat_open_input(&format, "", nullptr, nullptr) < 0) {  // This frees it.
    throw std::runtime_error(
        "it is not an MP4, MOV, WebM, MKV, AVI, MPEG-TS, FLV, GIF or other self-contained video "
        "file, or its index is damaged or cut off");
  }
  return own(format);
}

Demuxer::Container kind_of(const AVFormatContext& format) {
  using enum Demuxer::Container;
  const std::string_view name = format.iformat->name;
  if (name.starts_with("mov")) return kMp4;
  if (name.starts_with("matroska")) return kMatroska;
  if (name == "avi") return kAvi;
  return name == "gif" || name == "apng" || name == "webp_anim" ? kAnimation : kStream;
}

bool has_many_samples(const AVStream* track) { return avformat_index_get_entries_count(track) > 1; }

/// libav also makes a track of each still image in a HEIF file, and of each of their tiles.
AVStream* choose_sequence(std::span<AVStream*> tracks) {
  const auto found = std::ranges::find_if(tracks, [](const AVStream* track) {
    return track->codecpar->codec_type == AVMEDIA_TYPE_VIDEO && has_many_samples(track);
  });
  if (found != tracks.end()) return *found;
  throw std::runtime_error("it is a HEIC or AVIF picture; send it as an image");
}

/// The video track that is marked as the default, or else the first. Cover art is not one.
AVStream* choose_track(std::span<AVStream*> tracks) {
  const auto is_default = [](const AVStream* track) {
    return (track->disposition & AV_DISPOSITION_DEFAULT) != 0;
  };
  AVStream* chosen = nullptr;
  for (AVStream* track : tracks) {
    const bool moves = track->codecpar->codec_type == AVMEDIA_TYPE_VIDEO &&
                       !(track->disposition & AV_DISPOSITION_ATTACHED_PIC);
    if (moves && (!chosen || (is_default(track) && !is_default(chosen)))) chosen = track;
  }
  if (!chosen) throw std::runtime_error("the file has no video track");
  return chosen;
}

}  // namespace

Demuxer::Demuxer(int descriptor, std::optional<int> track) : descriptor_(descriptor) {
  av_log_set_callback(count_container_errors);
  auto* const buffer = static_cast<uint8_t*>(av_malloc(kInputBufferBytes));
  if (!buffer) throw std::bad_alloc();
  input_ = own(avio_alloc_context(buffer, kInputBufferBytes, 0, this, read, nullptr, seek));
  format_ = open_container(input_.get());
  kind_ = kind_of(*format_);
  // The other containers leave a track's size, rate or very existence to its packets.
  if (kind_ != Container::kMp4 && kind_ != Container::kMatroska) {
    avformat_find_stream_info(format_.get(), nullptr);
  }
  const std::span tracks(format_->streams, format_->nb_streams);
  track_ = track ? tracks[*track] : is_heif() ? choose_sequence(tracks) : choose_track(tracks);
  for (AVStream* other : tracks) {
    if (other != track_ && kind_ != Container::kStream) other->discard = AVDISCARD_ALL;
  }
}

bool Demuxer::is_heif() const {
  constexpr std::string_view kBrands[] = {"heic", "heix", "mif1", "avif",
                                          "hevc", "hevx", "msf1", "avis"};
  const AVDictionaryEntry* brand = av_dict_get(format_->metadata, "major_brand", nullptr, 0);
  return kind_ == Container::kMp4 && brand && std::ranges::count(kBrands, brand->value) > 0;
}

// libav does not say what a further track is for, but AVIF defines only one of the same size.
std::optional<int> Demuxer::alpha_track() const {
  if (!is_heif()) return std::nullopt;
  for (const AVStream* other : std::span(format_->streams, format_->nb_streams)) {
    const AVCodecParameters& stated = *other->codecpar;
    if (other->index > track_->index && stated.codec_id == AV_CODEC_ID_AV1 &&
        has_many_samples(other) && stated.width == track_->codecpar->width &&
        stated.height == track_->codecpar->height) {
      return other->index;
    }
  }
  return std::nullopt;
}

int Demuxer::damage_reports() { return container_errors; }

AVPacket* Demuxer::next() {
  do {
    av_packet_unref(packet_.get());
    if (av_read_frame(format_.get(), packet_.get()) < 0) return nullptr;
    if (const int64_t start = std::max(packet_->pts, packet_->dts); start != AV_NOPTS_VALUE) {
      const double tick_seconds = av_q2d(format_->streams[packet_->stream_index]->time_base);
      seconds_read_ =
          std::max(seconds_read_, av_sat_add64(start, packet_->duration) * tick_seconds);
    }
  } while (packet_->stream_index != track_->index || packet_->size == 0);
  return packet_.get();
}

int Demuxer::read(void* self, uint8_t* to, int bytes) {
  Demuxer& demuxer = *static_cast<Demuxer*>(self);
  const ssize_t got = pread(demuxer.descriptor_, to, bytes, demuxer.offset_);
  if (got <= 0) return AVERROR_EOF;
  demuxer.offset_ += got;
  return static_cast<int>(got);
}

int64_t Demuxer::seek(void* self, int64_t offset, int whence) {
  Demuxer& demuxer = *static_cast<Demuxer*>(self);
  if (whence == AVSEEK_SIZE) return lseek(demuxer.descriptor_, 0, SEEK_END);
  if (whence != SEEK_SET || offset < 0) return AVERROR(EINVAL);
  demuxer.offset_ = offset;
  return offset;
}

}  // namespace foveal
