#pragma once

#include <filesystem>
#include <memory>

#include "layers/patch_embedding.h"
#include "models/image_settings.h"
#include "prompt/media_processor.h"

namespace foveal {

ImageSettings read_glm4v_image_settings(const std::filesystem::path& folder);

std::unique_ptr<MediaProcessor> make_glm4v_processor(const std::filesystem::path& folder,
                                                     const PatchShape& shape, TokenId image_token,
                                                     const ProcessorOptions& options, int max_rows);

}  // namespace foveal
