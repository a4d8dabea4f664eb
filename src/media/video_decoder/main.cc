// foveal-video decodes one video for the server, as media/video/protocol.h describes. It is a
// program of its own so that a file that crashes or stalls libav costs one request.

#include <dirent.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <stdexcept>
#include <vector>

#include "media/video/protocol.h"
#include "media/video_decoder/frame_decoder.h"
#include "media/video_decoder/rgb_converter.h"
#include "media/video_decoder/timeline.h"

namespace foveal {
namespace {

using video_protocol::kClipDescriptor;

constexpr int kMeasuringFraction = 4;  // Measuring decodes one frame, on one thread.

/// Lets go of the server's sockets, and gives up the right to open any file or socket.
void confine() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (DIR* folder = opendir("/proc/self/fd")) {
    while (const dirent* entry = readdir(folder)) {
      const int descriptor = static_cast<int>(std::strtol(entry->d_name, nullptr, 10));
      if (descriptor > kClipDescriptor && descriptor != dirfd(folder)) close(descriptor);
    }
    closedir(folder);
  }
  const rlimit none{};
  if (setrlimit(RLIMIT_CORE, &none) != 0 || setrlimit(RLIMIT_NOFILE, &none) != 0) {
    throw std::runtime_error("foveal-video cannot lower its own limits");
  }
}

template <class T>
T receive() {
  T value{};
  if (isatty(STDIN_FILENO) || std::fread(&value, sizeof value, 1, stdin) != 1) {
    throw std::runtime_error("foveal-video is started by foveal, not by hand");
  }
  return value;
}

void reply(const void* from, size_t bytes) {
  if (std::fwrite(from, 1, bytes, stdout) != bytes || std::fflush(stdout) != 0) {
    throw std::runtime_error("the server stopped reading");
  }
}

void decode_clip() {
  const auto request = receive<video_protocol::Request>();
  const Timeline timeline(kClipDescriptor, request.max_frames);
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

  FrameDecoder frame_decoder(kClipDescriptor, timeline, packets, request.max_pixels);
  const AVFrame& first = frame_decoder.picture();
  RgbConverter converter(first);
  // The container may state the size to which the frames will grow.
  const uint64_t memory_bytes = playing_bytes(timeline, std::max(first.width, stated.width),
                                              std::max(first.height, stated.height),
                                              static_cast<AVPixelFormat>(first.format));
  const video_protocol::Header header{converter.width(), converter.height(), timeline.frames(),
                                      timeline.fps(), memory_bytes};
  reply(&header, sizeof header);
  for (const int packet : packets) {
    frame_decoder.advance_to(packet);
    const std::span<const uint8_t> pixels = converter.convert(frame_decoder.picture());
    reply(pixels.data(), pixels.size());
  }
}

}  // namespace
}  // namespace foveal

int main() {
  av_log_set_level(AV_LOG_QUIET);
  try {
    foveal::confine();
    foveal::decode_clip();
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
