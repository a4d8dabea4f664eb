#pragma once

#include <memory>

#include "models/siglip.h"

namespace foveal {

struct Gemma3ImageConfig {
  SiglipConfig tower;
  TokenId start_token;  // The marker, which opens each frame.
  TokenId placeholder;
};

std::unique_ptr<MediaProcessor> make_gemma3_processor(const Gemma3ImageConfig& config,
                                                      const ImageSettings& settings,
                                                      const ProcessorOptions& options,
                                                      int max_rows);

}  // namespace foveal
