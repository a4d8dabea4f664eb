#pragma once

#include <chrono>
#include <climits>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "media/document/page_ranges.h"
#include "media/image/image.h"
#include "media/source/media_source.h"

namespace foveal {

class Field;

enum class ContentFormat { kAuto, kString, kOpenAi };

/// The `video` settings of `--media-io-kwargs`, or of a request's `media_io_kwargs`.
struct VideoOptions {
  static constexpr int kAllFrames = INT_MAX;  // Written as -1.

  std::optional<int> num_frames;
  std::optional<int> server_num_frames;  // The flag's is only a ceiling.
  std::optional<double> fps;             // A file is sampled at it; a list of frames has it.

  /// Further bounds on the frames taken.
  int min_frames = 1;
  int max_frames = kAllFrames;
  std::optional<double> max_duration;

  /// For lists of frames: the clip that they were taken from.
  std::shared_ptr<const std::vector<int>> frames_indices;  // Shared, since each part has a copy.
  std::optional<int> total_num_frames;
  std::optional<double> duration;

  std::optional<bool> do_sample_frames;  // Unset, a file is sampled and a list is not.
  bool frames_as_images = true;          // Otherwise a model that takes no video refuses one.
};

/// The `pdf` settings of `--media-io-kwargs`, or of a request's `media_io_kwargs`.
struct PdfOptions {
  double dpi = 200;
  std::shared_ptr<const std::vector<PageRange>> pages;  // Also of a multi-page TIFF. Null: all.
  MissingPages missing_pages = MissingPages::kRefuse;
};

/// `max_filesize_mb` of `image` and of `video`, in `--media-io-kwargs` or a request's
/// `media_io_kwargs`.
struct FileSizeLimits {
  uint64_t image_bytes = UINT64_MAX;
  uint64_t video_bytes = UINT64_MAX;
};

/// How outputs are split into reasoning, text and tool calls, and held to grammars. Each field is
/// the flag or variable of that name.
struct OutputOptions {
  enum class StrictLevel { kDefault, kFunction, kParameter };

  std::string tool_call_parser;  // Empty: none. ChatService refuses a name that is not built.
  std::string reasoning_parser;
  bool enable_auto_tool_choice = false;
  bool exclude_tools_when_tool_choice_none = false;
  StrictLevel tool_strict_level = StrictLevel::kDefault;
  bool enforce_strict_tool_calling = true;

  std::optional<std::string> reasoning_start_str;  // --reasoning-config
  std::optional<std::string> reasoning_end_str;

  bool disable_any_whitespace = false;  // --structured-outputs-config
  bool enable_in_reasoning = false;
};

/// What is logged about traffic.
struct TrafficLogOptions {
  bool enable_log_requests = false;
  bool enable_log_outputs = false;
  std::optional<int> max_log_len;
  bool aggregate_engine_logging = false;
  std::chrono::milliseconds stats_interval = std::chrono::seconds(10);  // 0: no periodic line.
};

/// How messages become prompts. Each field is the flag or variable of that name; JSON is held as
/// text.
struct ChatOptions {
  ContentFormat chat_template_content_format = ContentFormat::kAuto;
  std::string default_chat_template_kwargs = "{}";
  std::string response_role = "assistant";
  OutputOptions output;
  TrafficLogOptions logging;

  int max_images = 999;  // --limit-mm-per-prompt
  int max_videos = 999;
  MediaAccess media_access;
  std::chrono::milliseconds video_fetch_timeout = std::chrono::seconds(30);
  std::chrono::milliseconds video_decode_timeout = std::chrono::minutes(5);
  DecodeOptions image_decoding;  // With --media-io-kwargs applied.
  VideoOptions video;
  PdfOptions pdf;
  FileSizeLimits file_sizes;
  std::chrono::milliseconds pdf_timeout = std::chrono::seconds(20);
  uint64_t max_pdf_memory_bytes = uint64_t{1} << 30;
  bool trust_request_mm_kwargs = true;
  int media_threads = 8;
  uint64_t mm_processor_cache_bytes = uint64_t{4} << 30;
  uint64_t max_request_download_bytes = uint64_t{256} << 20;
  uint64_t max_request_decode_bytes = 715'827'880;
  uint64_t max_fetched_media_bytes = uint64_t{1} << 30;  // These two cover all requests together.
  uint64_t max_decoded_media_bytes = uint64_t{4} << 30;
  int max_video_frames = 1 << 22;

  int max_stop_strings = 64;
  int max_bad_words = 128;
  int max_bad_word_tokens = 1024;
  int max_n = 16384;
  int max_completion_prompts = 1024;
};

/// Lays `--media-io-kwargs`, or a request's `media_io_kwargs`, over `image` and `video`. Throws
/// RequestError, naming the key under `field`, for a bad value or a key that is not built.
void apply_media_io_kwargs(const Json& kwargs, const std::string& field, DecodeOptions& image,
                           VideoOptions& video);

/// As `apply_media_io_kwargs`, for the member `pdf`, which that function leaves to this one.
void apply_pdf_kwargs(const Field& kwargs, PdfOptions& pdf);

/// Lowers `limits` to those in `kwargs`, so that a request cannot raise the server's. Throws
/// RequestError.
void limit_file_sizes(const Field& kwargs, FileSizeLimits& limits);

}  // namespace foveal
