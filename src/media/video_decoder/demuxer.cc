#include "media/video_decoder/demuxer.h"

#include <unistd.h>

#include <atomic>
#include <cstdarg>
#include <span>
#include <stdexcept>
#include <string_view>

namespace foveal {
namespace {

constexpr int kInputBufferBytes = 1 << 16;

std::atomic<int> container_errors = 0;

/// It prints nothing, since libav's messages may quote the file.
void count_container_errors(void* source, int level, const char* /*format*/, va_list /*values*/) {
  const bool is_container = source && *static_cast<const AVClass**>(source) == avformat_get_class();
  if (is_container && level <= AV_LOG_ERROR) ++container_errors;
}

Libav<AVFormatContext> open_container(AVIOContext* input) {
  AVFormatContext* format = own(avformat_alloc_context()).release();
  format->pb = input;
  format->format_whitelist = av_strdup("mov,matroska");
  format->io_open = [](AVFormatContext*, AVIOContext**, const char*, int, AVDictionary**) {
    return AVERROR(EPERM);
  };
  if (avformat_open_input(&format, "", nullptr, nullptr) < 0) {  // This frees it.
    throw std::runtime_error(
        "it is not an MP4, MOV, WebM or MKV file, or its index is damaged or cut off");
  }
  return own(format);
}

/// These share MP4's container, and what passes for their video track may be a single tile.
void refuse_still_picture(const AVFormatContext& format) {
  const AVDictionaryEntry* brand = av_dict_get(format.metadata, "major_brand", nullptr, 0);
  for (const std::string_view still : {"heic", "heix", "mif1", "avif"}) {
    if (brand && brand->value == still) {
      throw std::runtime_error("it is a HEIC or AVIF picture; send it as a JPEG or PNG image");
    }
  }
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
  for (AVStream* track : tracks) {
    if (track != chosen) track->discard = AVDISCARD_ALL;
  }
  return chosen;
}

}  // namespace

Demuxer::Demuxer(int descriptor) : descriptor_(descriptor) {
  av_log_set_callback(count_container_errors);
  auto* const buffer = static_cast<uint8_t*>(av_malloc(kInputBufferBytes));
  if (!buffer) throw std::bad_alloc();
  input_ = own(avio_alloc_context(buffer, kInputBufferBytes, 0, this, read, nullptr, seek));
  format_ = open_container(input_.get());
  refuse_still_picture(*format_);
  track_ = choose_track({format_->streams, format_->nb_streams});
}

int Demuxer::damage_reports() { return container_errors; }

AVPacket* Demuxer::next() {
  do {
    av_packet_unref(packet_.get());
    if (av_read_frame(format_.get(), packet_.get()) < 0) return nullptr;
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
