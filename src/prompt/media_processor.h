#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "media/image/image.h"
#include "prompt/media_plan.h"

namespace foveal {

/// The settings of `--mm-processor-kwargs`, or of a request's `mm_processor_kwargs`.
struct ProcessorOptions {
  std::optional<int64_t> min_pixels;
  std::optional<int64_t> max_pixels;
};

/// Throws RequestError, naming the key under `field`, for a bad value or a key that is not built.
ProcessorOptions parse_processor_options(const Json& kwargs, const std::string& field);

/// How a model family lays pictures out in a prompt. It is immutable, so threads may share it.
class MediaProcessor {
 public:
  virtual ~MediaProcessor() = default;

  /// The token that a chat template writes for an image, which the plan's blocks replace.
  virtual std::string image_marker() const = 0;

  /// The marker with its surroundings, for a template that takes content as a string.
  virtual std::string image_text() const = 0;

  /// The id that the model's config gives the marker.
  virtual TokenId image_token() const = 0;

  /// `request` is laid over the server's options. Throws RequestError, without a field, for a
  /// picture that the model cannot take or that would exceed `max_rows`.
  virtual MediaPlan plan_image(ImageSize size, const ProcessorOptions& request) const = 0;

  /// The pixels of the MediaItem for `image`, whose size `plan` was made from.
  virtual std::vector<uint8_t> prepare(Image image, const MediaPlan& plan) const = 0;

  /// No plan has more rows; the encoder's memory is reserved for this many.
  virtual int max_rows() const = 0;
};

}  // namespace foveal
