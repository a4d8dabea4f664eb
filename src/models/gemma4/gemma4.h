#pragma once

#include "models/family.h"

namespace foveal {

/// The sizes with a vision tower, and their decoders alone.
std::unique_ptr<Family> open_gemma4(const Config& config, const std::filesystem::path& folder);

/// The "unified" model (12B), whose patches go straight to the decoder.
std::unique_ptr<Family> open_gemma4_unified(const Config& config,
                                            const std::filesystem::path& folder);

}  // namespace foveal
