#pragma once

#include "models/family.h"

namespace foveal {

std::unique_ptr<Family> open_glm4v(const Config& config, const std::filesystem::path& folder);
std::unique_ptr<Family> open_glm_ocr(const Config& config, const std::filesystem::path& folder);

}  // namespace foveal
