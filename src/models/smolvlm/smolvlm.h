#pragma once

#include "models/family.h"

namespace foveal {

std::unique_ptr<Family> open_smolvlm(const Config& config, const std::filesystem::path& folder);

}  // namespace foveal
