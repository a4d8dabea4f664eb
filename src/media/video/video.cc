#include "media/video/video.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "base/error.h"
#include "media/video/decoder_process.h"
#include "media/video/protocol.h"

namespace foveal {
namespace {

std::string request_for(std::span<const int> frames, const VideoLimits& limits) {
  const video_protocol::Request request{limits.max_pixels, limits.max_frames, limits.memory_bytes,
                                        std::ssize(frames)};
  std::string bytes(reinterpret_cast<const char*>(&request), sizeof request);
  return bytes.append(reinterpret_cast<const char*>(frames.data()), frames.size_bytes());
}

/// The decoder has read a stranger's file, so its numbers are checked like any other input.
VideoInfo read_video_header(DecoderProcess& decoder, const VideoLimits& limits) {
  video_protocol::Header header;
  decoder.read(&header, sizeof header);
  constexpr uint64_t kMostBytes = uint64_t{1} << 50;
  const uint64_t decoding_bytes = std::min(header.memory_bytes, kMostBytes);
  if (header.frames == 0) throw VideoTooLarge(decoding_bytes);
  if (header.width < 1 || header.height < 1 ||
      int64_t{header.width} * header.height > limits.max_pixels || header.frames < 1 ||
      header.frames > limits.max_frames || !std::isnormal(header.fps) || header.fps < 0) {
    throw bad_value("", "the video decoder reported an impossible size or rate; encode it again");
  }
  return {
      {header.width, header.height}, static_cast<int>(header.frames), header.fps, decoding_bytes};
}

}  // namespace

VideoInfo probe_video(std::string_view bytes, const VideoLimits& limits) {
  DecoderProcess decoder(request_for({}, limits), bytes, limits);
  return read_video_header(decoder, limits);
}

void decode_video(std::string_view bytes, std::span<const int> frames, const VideoLimits& limits,
                  const std::function<void(Image)>& on_frame) {
  DecoderProcess decoder(request_for(frames, limits), bytes, limits);
  const ImageSize size = read_video_header(decoder, limits).size;
  for (size_t i = 0; i < frames.size(); ++i) {
    Image frame{size, std::vector<uint8_t>(size_t{3} * size.width * size.height)};
    decoder.read(frame.pixels.data(), frame.pixels.size());
    on_frame(std::move(frame));
  }
}

}  // namespace foveal
