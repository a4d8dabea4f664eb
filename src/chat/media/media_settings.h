#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/sha256.h"
#include "chat/options.h"
#include "chat/request/request.h"
#include "prompt/media_processor.h"

namespace foveal {

/// How one image or video is read and sized. The server's settings lie under the request's
/// `mm_processor_kwargs` and `media_io_kwargs`, and those under what is written on the part.
struct MediaSettings {
  ProcessorOptions processing;  // The processor itself has the server's.
  DecodeOptions decoding;
  VideoOptions video;
  std::optional<ImageSize> resized;  // The image, or each frame, is first brought to this size.
  Digest digest{};                   // Of all that the client wrote.
};

/// The settings of each of `media`. Throws RequestError, naming the key, for one that is bad, not
/// built, or of no use to the media that it is written for.
std::vector<std::shared_ptr<const MediaSettings>> read_media_settings(
    const PromptRequest& request, const std::vector<const Part*>& media,
    const ChatOptions& options);

}  // namespace foveal
