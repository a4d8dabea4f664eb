#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "checkpoint/config.h"
#include "layers/patch_embedding.h"
#include "models/family.h"

namespace foveal {

std::unique_ptr<MediaProcessor> make_qwen3_vl_processor(const Config& config,
                                                        const std::filesystem::path& folder,
                                                        const PatchShape& shape,
                                                        const ProcessorOptions& options,
                                                        int max_rows);

std::vector<MediaToken> qwen3_vl_tokens(const Config& config);

}  // namespace foveal
