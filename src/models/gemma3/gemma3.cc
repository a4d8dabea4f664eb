#include "models/gemma3/gemma3.h"

namespace foveal {

std::unique_ptr<Family> open_gemma3(const Config& config, const std::filesystem::path& /*folder*/) {
  config.refuse("architectures", "Gemma 3 is not built yet");
}

}  // namespace foveal
