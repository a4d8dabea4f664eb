#include "media/video/video.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "base/error.h"
#include "media/image/animation.h"
#include "media/image/canvas.h"
#include "media/image/decoder_process.h"
#include "media/video/protocol.h"

namespace foveal {
namespace {

DecoderProcess start_video_decoder(std::string_view file, FrameRange range,
                                   const VideoLimits& limits) {
  const video_protocol::Request request{limits.max_pixels, limits.max_frames, limits.memory_bytes,
                                        std::ssize(range.frames),
                                        static_cast<int64_t>(range.sampled)};
  std::string bytes(reinterpret_cast<const char*>(&request), sizeof request);
  bytes.append(reinterpret_cast<const char*>(range.frames.data()), range.frames.size_bytes());
  return {DecoderProcess::Task::kVideo,
          bytes,
          file,
          {limits.timeout, limits.memory_bytes, limits.cancelled}};
}

/// The decoder has read a stranger's file, so its numbers are checked like any other input.
video_protocol::Header read_video_header(DecoderProcess& decoder, const VideoLimits& limits) {
  video_protocol::Header header;
  decoder.read(&header, sizeof header);
  constexpr uint64_t kMostBytes = uint64_t{1} << 50;
  header.memory_bytes = std::min(header.memory_bytes, kMostBytes);
  if (header.frames == 0) throw VideoTooLarge(header.memory_bytes);
  if (header.width < 1 || header.height < 1 ||
      int64_t{header.width} * header.height > limits.max_pixels || header.frames < 1 ||
      header.frames > limits.max_frames || !std::isnormal(header.fps) || header.fps < 0 ||
      (header.channels != 3 && header.channels != 4)) {
    throw bad_value("", "the video decoder reported an impossible size or rate; encode it again");
  }
  return header;
}

Image read_animation_frame(DecoderProcess& decoder, image::Canvas canvas) {
  std::vector<uint8_t> row(size_t{4} * canvas.size().width);
  for (int y = 0; y < canvas.size().height; ++y) {
    decoder.read(row.data(), row.size());
    canvas.add_row(row.data(), image::PixelFormat::kRgba);
  }
  return std::move(canvas).finish();
}

}  // namespace

VideoInfo probe_video(std::string_view bytes, const VideoLimits& limits) {
  is_animation(bytes);  // It refuses one that is cut off, which libav takes for a shorter one.
  DecoderProcess decoder = start_video_decoder(bytes, {}, limits);
  const video_protocol::Header header = read_video_header(decoder, limits);
  return {{header.width, header.height},
          static_cast<int>(header.frames),
          header.fps,
          header.memory_bytes};
}

void decode_video(std::string_view bytes, FrameRange range, const DecodeOptions& decoding,
                  const VideoLimits& limits, const std::function<void(Image)>& on_frame) {
  DecoderProcess decoder = start_video_decoder(bytes, range, limits);
  const video_protocol::Header header = read_video_header(decoder, limits);
  const ImageSize size{header.width, header.height};
  const bool is_image = header.channels == 4;
  const auto colors = image::ColorConverter::make(
      is_image && decoding.convert_to_srgb ? read_color_profile(bytes) : image::ColorProfile());
  for (size_t i = 0; i < range.frames.size(); ++i) {
    if (is_image) {
      on_frame(read_animation_frame(decoder, {size, decoding.background, nullptr, colors.get()}));
      continue;
    }
    Image frame{size, std::vector<uint8_t>(size_t{3} * size.width * size.height)};
    decoder.read(frame.pixels.data(), frame.pixels.size());
    on_frame(std::move(frame));
  }
}

}  // namespace foveal
