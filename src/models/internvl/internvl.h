#pragma once

#include "models/family.h"

namespace foveal {

std::unique_ptr<Family> open_internvl(const Config& config, const std::filesystem::path& folder);

}  // namespace foveal
