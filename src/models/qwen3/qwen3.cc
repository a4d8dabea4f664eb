#include "models/qwen3/qwen3.h"

#include <string>
#include <utility>

namespace foveal {
namespace {

/// No published checkpoint slides, but the config allows it: in the layers that `layer_types`
/// names, or else from layer `max_window_layers` on.
void read_windows(const Config& config, std::vector<Attention::Config>& layers) {
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && types.size() != layers.size()) {
    config.refuse("layer_types", "it must have one entry for each of num_hidden_layers");
  }
  const bool enabled = config.flag("use_sliding_window", false) && config.has("sliding_window");
  for (int i = 0; i < std::ssize(layers); ++i) {
    const bool slides = types.empty() ? enabled && i >= config.integer("max_window_layers", 28)
                                      : types[i] != "full_attention";
    if (!slides) continue;
    if (!enabled || (!types.empty() && types[i] != "sliding_attention")) {
      config.refuse("layer_types",
                    "Qwen3 has full_attention, and sliding_attention where "
                    "use_sliding_window and sliding_window are set");
    }
    layers[i].window_tokens = config.size("sliding_window");
  }
}

}  // namespace

DenseDecoderConfig read_qwen3_decoder(const Config& config, double default_rope_theta,
                                      int default_context_length) {
  DenseDecoderConfig decoder(config, {.head_size = 128,
                                      .rope_theta = default_rope_theta,
                                      .context_length = default_context_length});
  for (Attention::Config& layer : decoder.attention) layer.head_norm_epsilon = decoder.norm_epsilon;
  return decoder;
}

std::unique_ptr<Family> open_qwen3(const Config& config, const std::filesystem::path& /*folder*/) {
  DenseDecoderConfig decoder = read_qwen3_decoder(config, 10'000, 32'768);
  read_windows(config, decoder.attention);
  return make_text_family(std::move(decoder));
}

}  // namespace foveal
