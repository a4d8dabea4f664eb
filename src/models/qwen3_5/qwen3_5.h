#pragma once

#include "models/family.h"

namespace foveal {

std::unique_ptr<Family> open_qwen3_5(const Config& config, const std::filesystem::path& folder);
std::unique_ptr<Family> open_qwen3_5_moe(const Config& config, const std::filesystem::path& folder);

}  // namespace foveal
