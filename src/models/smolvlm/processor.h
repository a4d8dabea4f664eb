#pragma once

#include <memory>

#include "models/siglip.h"

namespace foveal {

std::unique_ptr<MediaProcessor> make_smolvlm_processor(const SiglipConfig& tower,
                                                       TokenId image_token,
                                                       const ImageSettings& settings,
                                                       const ProcessorOptions& options,
                                                       int max_rows);

}  // namespace foveal
