#pragma once

#include <memory>

#include "layers/patch_embedding.h"
#include "models/common/image_settings.h"
#include "prompt/media_processor.h"

namespace foveal {

std::unique_ptr<MediaProcessor> make_glm4v_processor(const ProcessorFiles& files,
                                                     const PatchShape& shape, TokenId image_token,
                                                     const ProcessorOptions& options, int max_rows);

}  // namespace foveal
