// foveal-video decodes one video for the server, as media/video/protocol.h describes, or the tiles
// of one image (media/image/tile_protocol.h). It is a program of its own so that a file that
// crashes or stalls libav costs one request.

#include <dirent.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "media/video/protocol.h"
#include "media/video_decoder/frame_decoder.h"
#include "media/video_decoder/pipes.h"
#include "media/video_decoder/rgb_converter.h"
#include "media/video_decoder/tiles.h"
#include "media/video_decoder/timeline.h"

namespace foveal {
namespace {

constexpr int kMeasuringFraction = 4;  // Measuring decodes one frame, on one thread.

/// Lets go of the server's sockets, and gives up the right to open any file or socket.
void confine() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (DIR* folder = opendir("/proc/self/fd")) {
    while (const dirent* entry = readdir(folder)) {
      const int descriptor = static_cast<int>(std::strtol(entry->d_name, nullptr, 10));
      if (descriptor > kFileDescriptor && descriptor != dirfd(folder)) close(descriptor);
    }
    closedir(folder);
  }
  const rlimit none{};
  if (setrlimit(RLIMIT_CORE, &none) != 0 || setrlimit(RLIMIT_NOFILE, &none) != 0) {
    throw std::runtime_error("foveal-video cannot lower its own limits");
  }
}

/// The track in which an AVIF sequence keeps its transparency, frame for frame.
class AlphaTrack {
 public:
  AlphaTrack(int track, std::span<const int> packets, const video_protocol::Request& request)
      : timeline_(kFileDescriptor, request.max_frames, track),
        decoder_(kFileDescriptor, timeline_, checked(packets), request) {}

  const AVFrame& picture_of(int packet) {
    decoder_.advance_to(packet);
    return decoder_.picture();
  }

 private:
  std::span<const int> checked(std::span<const int> packets) const {
    if (!packets.empty() && std::ranges::max(packets) >= std::ssize(timeline_.packets())) {
      throw std::runtime_error("its transparency is cut off; send the whole file");
    }
    return packets;
  }

  Timeline timeline_;
  FrameDecoder decoder_;
};

void decode_clip() {
  const auto request = receive<video_protocol::Request>();
  const Timeline timeline(kFileDescriptor, request.max_frames);
  const AVCodecParameters& stated = timeline.stated();
  require_playable(stated, request.max_pixels);
  const uint64_t expected_bytes =
      playing_bytes(timeline, stated.width, stated.height, AV_PIX_FMT_YUV420P);
  if (request.frames == 0 && expected_bytes / kMeasuringFraction > request.memory_bytes) {
    const video_protocol::Header declined{.memory_bytes = expected_bytes};
    return reply(&declined, sizeof declined);
  }
  std::vector<int> packets(request.frames);
  for (int& packet : packets) packet = timeline.packet_at(receive<int32_t>());

  FrameDecoder frame_decoder(kFileDescriptor, timeline, packets, request);
  const AVFrame& first = frame_decoder.picture();
  RgbConverter converter(first, timeline.is_image());
  std::optional<AlphaTrack> alpha;
  if (const auto track = timeline.alpha_track()) alpha.emplace(*track, packets, request);
  // The container may state the size to which the frames will grow.
  const uint64_t memory_bytes = playing_bytes(timeline, std::max(first.width, stated.width),
                                              std::max(first.height, stated.height),
                                              static_cast<AVPixelFormat>(first.format));
  const video_protocol::Header header{converter.width(),
                                      converter.height(),
                                      timeline.frames(),
                                      timeline.fps(),
                                      memory_bytes * (alpha ? 2 : 1),
                                      converter.channels()};
  reply(&header, sizeof header);
  for (const int packet : packets) {
    frame_decoder.advance_to(packet);
    const std::span<const uint8_t> pixels =
        converter.convert(frame_decoder.picture(), alpha ? &alpha->picture_of(packet) : nullptr);
    reply(pixels.data(), pixels.size());
  }
}

}  // namespace
}  // namespace foveal

int main(int count, char** arguments) {
  av_log_set_level(AV_LOG_QUIET);
  try {
    foveal::confine();
    if (count > 1 && std::string_view(arguments[1]) == "tiles") {
      foveal::decode_tiles();
    } else {
      foveal::decode_clip();
    }
    return EXIT_SUCCESS;
  } catch (const std::bad_alloc&) {  // Some decoders also report damage so.
    std::fputs("it is damaged, or too large for the memory; send the whole file, or a smaller one",
               stderr);
    return EXIT_FAILURE;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return EXIT_FAILURE;
  }
}
