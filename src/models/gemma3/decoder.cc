#include "models/gemma3/decoder.h"

#include <cmath>
#include <string>

#include "layers/rope.h"

namespace foveal {
namespace {

/// Published configs leave out every value that transformers' config class has by default.
constexpr const char* kGemma3Defaults = R"({
  "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
  "max_position_embeddings": 131072, "tie_word_embeddings": true
})";

/// Whether a layer sees only a window: as `layer_types` says, or else all but every sixth.
std::vector<bool> read_gemma3_local_layers(const Config& config, size_t layers) {
  std::vector<bool> local;
  if (!config.has("layer_types")) {
    const size_t period =
        config.size("sliding_window_pattern", config.size("_sliding_window_pattern", 6));
    for (size_t layer = 1; layer <= layers; ++layer) local.push_back(layer % period != 0);
    return local;
  }
  for (const std::string& type : config.texts("layer_types")) {
    if (type != "sliding_attention" && type != "full_attention") {
      config.refuse("layer_types", "Gemma 3 has sliding_attention and full_attention");
    }
    local.push_back(type == "sliding_attention");
  }
  if (local.size() != layers) {
    config.refuse("layer_types", "it must have one entry for each of num_hidden_layers");
  }
  return local;
}

/// Rope settings that name no type of layer are those of the global layers.
Rope read_gemma3_rope(const Config& config, int head_size, bool local) {
  const Config parameters = config.child("rope_parameters");
  const Config settings = local ? parameters.child("sliding_attention")
                                : parameters.merged(parameters.child("full_attention"))
                                      .merged(config.child("rope_scaling"));
  require_whole_rotation(settings);
  return make_rope(settings, config, head_size,
                   local ? config.number("rope_local_base_freq", 10'000)
                         : config.number("rope_theta", 1'000'000));
}

void adjust_gemma3_attention(const Config& config, DecoderConfig& decoder) {
  const std::vector<bool> local = read_gemma3_local_layers(config, decoder.attention.size());
  const double soft_cap = config.number("attn_logit_softcapping", 0);
  if (soft_cap < 0) config.refuse("attn_logit_softcapping", "it must not be negative");
  for (size_t i = 0; i < local.size(); ++i) {
    Attention::Config& layer = decoder.attention[i];
    layer.scale = 1 / std::sqrt(static_cast<float>(config.size("query_pre_attn_scalar", 256)));
    layer.soft_cap = static_cast<float>(soft_cap);
    layer.window_tokens = local[i] ? config.size("sliding_window", 4096) : 0;
    layer.rope = read_gemma3_rope(config, layer.heads.size, local[i]);
    layer.head_norm_epsilon = decoder.norm_epsilon;
    layer.head_norm_offset = decoder.norm_offset;
  }
}

}  // namespace

DecoderConfig read_gemma3_decoder(const Config& text) {
  if (text.has("final_logit_softcapping")) {
    text.refuse("final_logit_softcapping", "foveal caps only attention scores, so it must be null");
  }
  if (text.flag("use_bidirectional_attention", false)) {
    text.refuse("use_bidirectional_attention", "that is an embedding model, which cannot generate");
  }
  text.require("original_max_position_embeddings", "null", "it belongs in the rope's own settings");
  const Config config = Config::parse(kGemma3Defaults, "Gemma 3's defaults").merged(text);
  const int context_length = config.size("max_position_embeddings");
  DecoderConfig decoder(config, {.context_length = context_length, .slides = true});
  decoder.context_length = context_length;  // It already includes what rope scaling adds.
  decoder.norm_offset = 1;
  decoder.mlp.activation = read_activation(text, "hidden_activation", "gelu_pytorch_tanh");
  adjust_gemma3_attention(text, decoder);
  return decoder;
}

Model load_gemma3_decoder(DecoderConfig config, const Loader& body, const Loader& head) {
  // The scale is rounded to the model's type, as in transformers: 50.5 for 2,560 in bfloat16.
  const float scale = std::sqrt(static_cast<float>(config.vocabulary.channels));
  config.vocabulary.embedding_scale = rounded_to(body.backend().traits().model_type, scale);

  // Gemma normalizes each branch twice: on its way out of the stream and on its way back in.
  return config.load(body, head, [&](const Loader& in, int index) {
    return std::make_unique<DecoderLayer>(DecoderLayer::Parts{
        .before_mixer = config.load_norm(in / "input_layernorm"),
        .mixer = std::make_unique<Attention>(in / "self_attn", config.attention[index]),
        .after_mixer = config.load_norm(in / "post_attention_layernorm"),
        .before_feed_forward = config.load_norm(in / "pre_feedforward_layernorm"),
        .feed_forward = std::make_unique<GatedMlp>(in / "mlp", config.mlp),
        .after_feed_forward = config.load_norm(in / "post_feedforward_layernorm")});
  });
}

}  // namespace foveal
