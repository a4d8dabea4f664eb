#include "models/smolvlm/smolvlm.h"

namespace foveal {

std::unique_ptr<Family> open_smolvlm(const Config& config,
                                     const std::filesystem::path& /*folder*/) {
  config.refuse("architectures", "SmolVLM is not built yet");
}

}  // namespace foveal
