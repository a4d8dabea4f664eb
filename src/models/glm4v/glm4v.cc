#include "models/glm4v/glm4v.h"

namespace foveal {

std::unique_ptr<Family> open_glm4v(const Config& config, const std::filesystem::path& /*folder*/) {
  config.refuse("architectures", "GLM-4.1V is not built yet");
}

}  // namespace foveal
