#pragma once

#include <chrono>
#include <climits>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "media/image/image.h"
#include "media/source/media_source.h"

namespace foveal {

enum class ContentFormat { kAuto, kString, kOpenAi };

/// The `video` settings of `--media-io-kwargs`, or of a request's `media_io_kwargs`.
struct VideoOptions {
  static constexpr int kAllFrames = INT_MAX;  // Written as -1.

  std::optional<int> num_frames;
  std::optional<int> server_num_frames;  // The flag's is only a ceiling.
  std::optional<double> fps;             // A file is sampled at it; a list of frames has it.

  /// For files.
  int min_frames = 1;
  int max_frames = kAllFrames;
  std::optional<double> max_duration;

  /// For lists of frames: the clip that they were taken from.
  std::vector<int> frames_indices;
  std::optional<int> total_num_frames;
  std::optional<double> duration;
  bool do_sample_frames = false;
};

/// How messages become prompts. Each field is the flag or variable of that name; JSON is held as
/// text.
struct ChatOptions {
  ContentFormat chat_template_content_format = ContentFormat::kAuto;
  std::string default_chat_template_kwargs = "{}";
  std::string response_role = "assistant";

  int max_images = 999;  // --limit-mm-per-prompt
  int max_videos = 999;
  MediaAccess media_access;
  std::chrono::milliseconds video_fetch_timeout = std::chrono::seconds(30);
  std::chrono::milliseconds video_decode_timeout = std::chrono::minutes(5);
  DecodeOptions image_decoding;  // With --media-io-kwargs applied.
  VideoOptions video;
  bool trust_request_mm_kwargs = true;
  int media_threads = 8;
  uint64_t mm_processor_cache_bytes = uint64_t{4} << 30;
  uint64_t max_request_download_bytes = uint64_t{256} << 20;
  uint64_t max_request_decode_bytes = 715'827'880;

  int max_stop_strings = 64;
  int max_n = 16384;
  int max_completion_prompts = 1024;
};

/// Lays `--media-io-kwargs`, or a request's `media_io_kwargs`, over `image` and `video`. Throws
/// RequestError, naming the key under `field`, for a bad value or a key that is not built.
void apply_media_io_kwargs(const Json& kwargs, const std::string& field, DecodeOptions& image,
                           VideoOptions& video);

}  // namespace foveal
