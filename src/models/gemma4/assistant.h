#pragma once

#include <memory>
#include <vector>

#include "models/gemma4/config.h"

namespace foveal {

/// One of Gemma 4's assistants, as a drafter for a target of `target_channels`. Its `layers` keep
/// no cache: each draft attends to what the target has cached, from the first draft's position.
std::unique_ptr<const Drafter> load_gemma4_assistant(const Loader& in, const Gemma4Config& config,
                                                     int target_channels,
                                                     std::vector<std::unique_ptr<Layer>> layers);

}  // namespace foveal
