#include "models/llama/llama.h"

#include <utility>

#include "models/common/decoder_config.h"

namespace foveal {

std::unique_ptr<Family> open_llama(const Config& config, const std::filesystem::path& /*folder*/) {
  DecoderConfig decoder(config, {.context_length = 2048});
  decoder.mlp.bias = config.flag("mlp_bias", false);
  return make_text_family(std::move(decoder));
}

}  // namespace foveal
