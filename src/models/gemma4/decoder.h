#pragma once

#include "models/gemma4/config.h"

namespace foveal {

Model load_gemma4_decoder(Gemma4Config config, const Loader& body, const Loader& head);

}  // namespace foveal
