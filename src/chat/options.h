#pragma once

#include <cstdint>
#include <string>

#include "base/json.h"
#include "media/image/image.h"
#include "media/source/media_source.h"

namespace foveal {

enum class ContentFormat { kAuto, kString, kOpenAi };

/// How messages become prompts. Each field is the flag or variable of that name; JSON is held as
/// text.
struct ChatOptions {
  ContentFormat chat_template_content_format = ContentFormat::kAuto;
  std::string default_chat_template_kwargs = "{}";
  std::string response_role = "assistant";

  int max_images = 999;  // --limit-mm-per-prompt
  MediaAccess media_access;
  DecodeOptions image_decoding;  // With --media-io-kwargs applied.
  bool trust_request_mm_kwargs = true;
  int media_threads = 8;
  uint64_t mm_processor_cache_bytes = uint64_t{4} << 30;
  uint64_t max_request_download_bytes = uint64_t{256} << 20;
  uint64_t max_request_decode_bytes = 715'827'880;

  int max_stop_strings = 64;
  int max_n = 16384;
  int max_completion_prompts = 1024;
};

/// `options` with `--media-io-kwargs`, or a request's `media_io_kwargs`, laid over it. Throws
/// RequestError, naming the key under `field`, for a bad value or a key that is not built.
DecodeOptions with_media_io_kwargs(DecodeOptions options, const Json& kwargs,
                                   const std::string& field);

}  // namespace foveal
