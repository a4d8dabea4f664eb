#pragma once

#include <memory>

#include "models/common/image_settings.h"
#include "models/gemma4/vision.h"

namespace foveal {

struct Gemma4MediaConfig {
  Gemma4VisionConfig vision;
  TokenId image_token = 0;
  TokenId video_token = 0;
  bool bidirectional = false;
};

/// `normalizes` is the default of `do_normalize`, which images and videos do not share.
ImageSettings read_gemma4_image_settings(const Config& settings, bool normalizes = false);

std::unique_ptr<MediaProcessor> make_gemma4_processor(const Gemma4MediaConfig& config,
                                                      const ProcessorFiles& files,
                                                      const ProcessorOptions& options,
                                                      int max_rows);

}  // namespace foveal
