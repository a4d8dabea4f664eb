#include "models/qwen2/qwen2.h"

#include "models/qwen3/qwen3.h"

namespace foveal {

DecoderConfig read_qwen2(const Config& config, const Qwen2Defaults& defaults) {
  config.require("qk_norm", "false", "this family does not normalize queries and keys");
  config.require(
      "dual_chunk_attention_config", "null",
      "foveal has no dual chunk attention; up to its chunk_size the model needs none, so "
      "set it to null with --hf-overrides and lower --max-model-len");
  DecoderConfig decoder(
      config, {.rope_theta = defaults.rope_theta, .context_length = 32'768, .slides = true});
  decoder.norm_epsilon = static_cast<float>(config.number("rms_norm_eps", defaults.norm_epsilon));
  for (Attention::Config& layer : decoder.attention) {
    layer.input_bias = true;  // Whatever `attention_bias` says.
    layer.output_bias = false;
  }
  read_qwen_windows(config, defaults.full_layers, decoder.attention);
  return decoder;
}

std::unique_ptr<Family> open_qwen2(const Config& config, const std::filesystem::path& /*folder*/) {
  return make_text_family(read_qwen2(config));
}

}  // namespace foveal
