#include "models/qwen3/qwen3.h"

#include <algorithm>
#include <string>

namespace foveal {
namespace {

/// The sliding window, or 0 for none. No published checkpoint has one, but the configs allow it.
int read_qwen3_window(const Config& config) {
  const bool slides = config.flag("use_sliding_window", false) && !config.is_null("sliding_window");
  return slides ? config.size("sliding_window", 4096) : 0;
}

}  // namespace

void read_qwen_windows(const Config& config, int default_full_layers,
                       std::vector<Attention::Config>& layers) {
  const std::vector<std::string> types = read_layer_types(config, "sliding_attention");
  const int window = read_qwen3_window(config);
  if (window == 0 && std::ranges::count(types, "sliding_attention") > 0) {
    config.refuse("layer_types", "sliding layers need use_sliding_window and sliding_window");
  }
  for (int i = 0; i < std::ssize(layers); ++i) {
    const bool slides = types.empty()
                            ? i >= config.integer("max_window_layers", default_full_layers)
                            : types[i] == "sliding_attention";
    if (slides) layers[i].window_tokens = window;
  }
}

DecoderConfig read_qwen3_decoder(const Config& config, const DecoderConfig::Defaults& defaults) {
  config.require("qk_norm", "true", "this family always normalizes queries and keys");
  DecoderConfig decoder(config, defaults);
  for (Attention::Config& layer : decoder.attention) layer.head_norm_epsilon = decoder.norm_epsilon;
  return decoder;
}

Moe::Config read_experts(const Config& config, const DecoderConfig& decoder) {
  constexpr int kMostExperts = 4096;
  const char* count_key = config.has("num_local_experts") ? "num_local_experts" : "num_experts";
  const int experts = config.size_up_to(count_key, {}, kMostExperts);
  return {.channels = decoder.vocabulary.channels,
          .experts = experts,
          .active = config.size_up_to("num_experts_per_tok", {}, experts),
          .width = config.size("moe_intermediate_size"),
          .activation = decoder.mlp.activation};
}

void require_renormalized_experts(const Config& config) {
  config.require("norm_topk_prob", "true", "this family always renormalizes its experts' weights");
}

void read_sparse_layers(const Config& config, bool renormalize, DecoderConfig& decoder) {
  Moe::Config experts = read_experts(config, decoder);
  experts.renormalize = renormalize;
  const int step = config.size("decoder_sparse_step", 1);
  const std::vector<int> dense = config.integers("mlp_only_layers");
  for (int i = step - 1; i < std::ssize(decoder.attention); i += step) {
    if (std::ranges::count(dense, i) == 0) decoder.sparse[i] = experts;
  }
}

DecoderConfig read_qwen3(const Config& config) {
  DecoderConfig decoder =
      read_qwen3_decoder(config, {.head_size = 128, .context_length = 32'768, .slides = true});
  read_qwen_windows(config, 28, decoder.attention);
  return decoder;
}

DecoderConfig read_qwen3_moe(const Config& config) {
  DecoderConfig decoder = read_qwen3_decoder(config, {.context_length = 32'768, .slides = true});
  const int window = read_qwen3_window(config);
  for (const std::string& type : read_layer_types(config, "sliding_attention")) {
    if ((type == "sliding_attention") != (window > 0)) {
      config.refuse("layer_types",
                    "all layers of this family slide or none, by use_sliding_window");
    }
  }
  for (Attention::Config& layer : decoder.attention) layer.window_tokens = window;
  read_sparse_layers(config, config.flag("norm_topk_prob", false), decoder);
  return decoder;
}

std::unique_ptr<Family> open_qwen3(const Config& config, const std::filesystem::path& /*folder*/) {
  return make_text_family(read_qwen3(config));
}

std::unique_ptr<Family> open_qwen3_moe(const Config& config,
                                       const std::filesystem::path& /*folder*/) {
  return make_text_family(read_qwen3_moe(config));
}

}  // namespace foveal
