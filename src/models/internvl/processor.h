#pragma once

#include <memory>

#include "models/common/siglip.h"

namespace foveal {

ImageSettings read_internvl_image_settings(Config settings);

std::unique_ptr<MediaProcessor> make_internvl_processor(const SiglipConfig& tower,
                                                        TokenId image_token,
                                                        const ProcessorFiles& files,
                                                        const ProcessorOptions& options,
                                                        int max_rows);

}  // namespace foveal
