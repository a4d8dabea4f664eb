#pragma once

#include "models/family.h"

namespace foveal {

std::unique_ptr<Family> open_qwen3_vl(const Config& config, const std::filesystem::path& folder);

}  // namespace foveal
