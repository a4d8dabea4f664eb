#pragma once

#include <cstdint>

/// What passes between the server and `foveal-video video`, which is started once for each request.
///
/// Descriptor 0 holds a Request and then `frames` int32 frame numbers, none less than the one
/// before. Descriptor 3 holds the video. The program writes a Header to descriptor 1, then each
/// frame as [height][width][channels] bytes. If it gives up, descriptor 2 says why.
namespace foveal::video_protocol {

struct Request {
  int64_t max_pixels = 0;
  int64_t max_frames = 0;
  uint64_t memory_bytes = 0;   // What it may use to measure the video.
  int64_t frames = 0;          // 0 asks only for the header.
  int64_t sampled_frames = 0;  // Of the whole video, of which `frames` may be only a stretch.
};

struct Header {
  int32_t width = 0;
  int32_t height = 0;
  int64_t frames = 0;  // 0 if it lacks the memory to measure the video.
  double fps = 0;
  uint64_t memory_bytes = 0;  // What decoding the video will take.
  int64_t channels = 3;       // RGB, or RGBA for an animation in an image format.
};

}  // namespace foveal::video_protocol
