#include "models/llama/llama.h"

namespace foveal {

DecoderConfig read_llama(const Config& config) {
  DecoderConfig decoder(config, {.context_length = 2048});
  decoder.mlp.bias = config.flag("mlp_bias", false);
  return decoder;
}

std::unique_ptr<Family> open_llama(const Config& config, const std::filesystem::path& /*folder*/) {
  return make_text_family(read_llama(config));
}

}  // namespace foveal
