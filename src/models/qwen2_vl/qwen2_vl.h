#pragma once

#include "models/family.h"

namespace foveal {

std::unique_ptr<Family> open_qwen2_vl(const Config& config, const std::filesystem::path& folder);
std::unique_ptr<Family> open_qwen2_5_vl(const Config& config, const std::filesystem::path& folder);

}  // namespace foveal
