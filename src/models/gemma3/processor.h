#pragma once

#include <memory>

#include "models/common/siglip.h"

namespace foveal {

struct Gemma3ImageConfig {
  SiglipConfig tower;
  TokenId start_token;  // The marker, which opens each frame.
  TokenId placeholder;
};

ImageSettings read_gemma3_image_settings(Config settings);

std::unique_ptr<MediaProcessor> make_gemma3_processor(const Gemma3ImageConfig& config,
                                                      const ProcessorFiles& files,
                                                      const ProcessorOptions& options,
                                                      int max_rows);

}  // namespace foveal
