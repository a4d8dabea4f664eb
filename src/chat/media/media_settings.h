#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/sha256.h"
#include "chat/options.h"
#include "chat/request/request.h"
#include "prompt/media_processor.h"

namespace foveal {

/// How one image or video is decoded and sized. Settings written on the part override the request's
/// `mm_processor_kwargs` and `media_io_kwargs`, which override the server's.
struct MediaSettings {
  ProcessorOptions processing;  // Without the server's, which the processor holds.
  DecodeOptions decoding;
  VideoOptions video;
  PdfOptions pdf;
  FileSizeLimits file_sizes;
  std::optional<ImageSize> resized;  // The image, or each frame, is first brought to this size.
  Digest digest{};                   // Of all that the client wrote.
};

/// Returns the settings of each of `media`. Throws RequestError, naming the key, for one that is
/// bad, unsupported, or meaningless for the media that it is written on.
std::vector<std::shared_ptr<const MediaSettings>> read_media_settings(
    const PromptRequest& request, const std::vector<const Part*>& media,
    const ChatOptions& options);

}  // namespace foveal
