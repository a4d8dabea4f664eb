#pragma once

#include "models/gemma4/config.h"

namespace foveal {

/// With an `assistant`, that is the model's drafter.
Model load_gemma4_decoder(Gemma4Config config, const Gemma4Config* assistant, const Loader& root);

}  // namespace foveal
