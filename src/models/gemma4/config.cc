#include "models/gemma4/config.h"

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

#include "base/error.h"
#include "layers/rope.h"

namespace foveal {
namespace {

/// The defaults of transformers' config class, and what its unified form changes.
constexpr const char* kGemma4Defaults = R"({
  "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 512,
  "max_position_embeddings": 131072, "tie_word_embeddings": true,
  "hidden_size_per_layer_input": 256
})";
constexpr const char* kGemma4UnifiedDefaults = R"({
  "sliding_window": 1024, "max_position_embeddings": 262144, "hidden_size_per_layer_input": 0,
  "use_bidirectional_attention": "vision"
})";
constexpr const char* kGemma4Ropes = R"({
  "sliding_attention": {"rope_theta": 10000},
  "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}
})";

Config with_gemma4_defaults(const Config& text, bool unified) {
  Config defaults = Config::parse(kGemma4Defaults, "Gemma 4's defaults");
  if (unified) defaults = defaults.merged(Config::parse(kGemma4UnifiedDefaults, "its defaults"));
  return defaults.merged(text);
}

int read_count(const Config& config, const char* key, int most) {
  const int64_t count = config.integer(key, 0);
  if (count < 0 || count > most) config.refuse(key, fmt::format("it must be from 0 to {}", most));
  return static_cast<int>(count);
}

Rope read_gemma4_rope(const Config& config, const char* layer_type, int head_size) {
  const Config ropes = config.has("rope_parameters") ? config.child("rope_parameters")
                                                     : Config::parse(kGemma4Ropes, "its ropes");
  if (!ropes.has(layer_type)) ropes.refuse(layer_type, "each type of layer needs its own rope");
  const Config settings = ropes.child(layer_type);
  if (settings.text("rope_type", "") == "proportional") {
    return proportional_rope(settings, head_size);
  }
  require_whole_rotation(settings);
  return make_rope(settings, config, head_size, settings.number("rope_theta"));
}

/// Sets `heads` from two keys of `config`, where it has them.
void read_gemma4_heads(const Config& config, const char* size_key, const char* count_key,
                       Heads& heads) {
  heads.size = config.size_up_to(size_key, heads.size, kMaxHeadSize);
  if (heads.size % 2 != 0) config.refuse(size_key, "it must be even");
  if (count_key == nullptr) return;
  heads.key_value = config.size(count_key, heads.key_value);
  if (heads.query % heads.key_value != 0) {
    config.refuse(count_key, "it must divide num_attention_heads");
  }
}

/// transformers saves the heads of full layers here, in place of the two `global` keys.
void read_per_layer_config(const Config& settings, std::vector<Attention::Config>& layers) {
  for (const std::string& name : settings.keys()) {
    size_t index = layers.size();
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data(), end, index).ptr != end || index >= layers.size()) {
      settings.refuse(name.c_str(), "it must be the number of a layer");
    }
    const Config own = settings.child(name.c_str());
    for (const std::string& key : own.keys()) {
      if (key == "head_dim" || key == "num_key_value_heads") continue;
      own.refuse(key.c_str(), "foveal takes only head_dim and num_key_value_heads for one layer");
    }
    read_gemma4_heads(own, "head_dim", "num_key_value_heads", layers[index].heads);
  }
}

void adjust_gemma4_attention(const Config& config, DecoderConfig& decoder) {
  std::vector<Attention::Config>& layers = decoder.attention;
  const std::vector<std::string> types = read_layer_types(config, "sliding_attention");
  const bool keys_as_values = config.flag("attention_k_eq_v", false);
  for (size_t i = 0; i < layers.size(); ++i) {
    Attention::Config& layer = layers[i];
    // As in transformers, the last layer is full whatever `layer_types` says.
    const bool full =
        i + 1 == layers.size() || (types.empty() ? i % 6 == 5 : types[i] == "full_attention");
    layer.scale = 1;
    layer.window_tokens = full ? 0 : config.size("sliding_window");
    layer.head_norm_epsilon = decoder.norm_epsilon;
    layer.normalizes_values = true;
    layer.keys_as_values = full && keys_as_values;
    layer.always_causal = full;
    if (!full || config.has("per_layer_config")) continue;
    layer.heads.size = 512;
    read_gemma4_heads(config, "global_head_dim",
                      keys_as_values ? "num_global_key_value_heads" : nullptr, layer.heads);
  }
  read_per_layer_config(config.child("per_layer_config"), layers);
  for (Attention::Config& layer : layers) {
    layer.rope = read_gemma4_rope(
        config, layer.window_tokens > 0 ? "sliding_attention" : "full_attention", layer.heads.size);
  }
}

/// Each of the last layers reads the cache of the last layer of its type before them.
std::map<int, int> read_cache_owners(const Config& config,
                                     const std::vector<Attention::Config>& layers) {
  constexpr const char* kKey = "num_kv_shared_layers";
  const auto count = static_cast<int>(layers.size());
  const int first = count - read_count(config, kKey, count);
  std::map<int, int> owners;
  for (int i = first; i < count; ++i) {
    int owner = first - 1;
    while (owner >= 0 && layers[owner].window_tokens != layers[i].window_tokens) --owner;
    if (owner < 0 || layers[owner].heads != layers[i].heads) {
      config.refuse(kKey, "each of those layers needs an earlier one of its type and its heads");
    }
    owners[i] = owner;
  }
  return owners;
}

constexpr const char* kOtherAssistant =
    "it does not suit the served model; name the assistant that was made for that model";

/// Each layer of an assistant reads the target's last cache of its type.
std::map<int, int> find_target_caches(const Config& config, std::vector<Attention::Config>& layers,
                                      const Gemma4Config& target) {
  std::map<int, int> owners;
  for (int i = 0; i < std::ssize(layers); ++i) {
    Attention::Config& layer = layers[i];
    auto owner = static_cast<int>(target.attention.size() - target.cache_owners.size()) - 1;
    while (owner >= 0 && target.attention[owner].window_tokens != layer.window_tokens) --owner;
    if (owner < 0) config.refuse("sliding_window", kOtherAssistant);
    const Heads& cached = target.attention[owner].heads;
    if (cached.size != layer.heads.size) config.refuse("head_dim", kOtherAssistant);
    if (cached.key_value != layer.heads.key_value) {
      config.refuse("num_key_value_heads", kOtherAssistant);
    }
    if (layer.window_tokens > 1) --layer.window_tokens;  // The token itself is not cached.
    owners[i] = owner;
  }
  return owners;
}

}  // namespace

Gemma4Config::Gemma4Config(const Config& text, bool unified, const Gemma4Config* target)
    : DecoderConfig(with_gemma4_defaults(text, unified), {.context_length = 1, .slides = true}) {
  const Config config = with_gemma4_defaults(text, unified);
  for (const char* key : {"rope_scaling", "rope_theta", "original_max_position_embeddings"}) {
    config.require(key, "null", "Gemma 4 has a rope for each type of layer, in rope_parameters");
  }
  config.require("use_bidirectional_attention", R"("vision")",
                 "a model whose text attends both ways cannot generate");
  images_attend_both_ways = config.has("use_bidirectional_attention");
  vocabulary.soft_cap = static_cast<float>(config.number("final_logit_softcapping", 0));
  if (config.has("final_logit_softcapping") && vocabulary.soft_cap <= 0) {
    config.refuse("final_logit_softcapping", "it must be above 0, or null");
  }
  mlp.activation = read_activation(config, "hidden_activation", "gelu_pytorch_tanh");
  adjust_gemma4_attention(config, *this);
  cache_owners = target != nullptr ? find_target_caches(config, attention, *target)
                                   : read_cache_owners(config, attention);
  doubles_sharing_mlps = config.flag("use_double_wide_mlp", false);

  if (config.flag("enable_moe_block", false)) {
    const int count = config.size("num_experts");
    experts = {.channels = vocabulary.channels,
               .experts = count,
               .active = config.size_up_to("top_k_experts", {}, count),
               .width = config.size("moe_intermediate_size"),
               .activation = mlp.activation};
  }

  layer_input_size = read_count(config, "hidden_size_per_layer_input", 1 << 14);
  if (layer_input_size == 0) return;
  if (mlp.activation != Activation::kGeluTanh) {
    config.refuse("hidden_activation", "per-layer inputs are gated only by gelu_pytorch_tanh");
  }
  layer_input_vocabulary = config.size("vocab_size_per_layer_input", 262'144);
  if (layer_input_vocabulary < vocabulary.size) {
    config.refuse("vocab_size_per_layer_input", "it must be at least vocab_size");
  }
  pad_token = read_count(config, "pad_token_id", vocabulary.size - 1);
}

Gemma4Config read_gemma4_assistant(const Config& config, const Gemma4Config& target) {
  const std::string type = config.text("model_type");
  if (type != "gemma4_assistant" && type != "gemma4_unified_assistant") {
    config.refuse("model_type", "the speculative model must be one of Gemma 4's assistants");
  }
  config.require("quantization_config", "null", "foveal takes assistants only unquantized");
  if (config.size("backbone_hidden_size", 1536) != target.vocabulary.channels) {
    config.refuse("backbone_hidden_size", kOtherAssistant);
  }
  const Config text = config.child("text_config");
  Gemma4Config assistant(text, type != "gemma4_assistant", &target);
  if (assistant.vocabulary.size != target.vocabulary.size) {
    text.refuse("vocab_size", kOtherAssistant);
  }
  if (assistant.layer_input_size > 0) {
    text.refuse("hidden_size_per_layer_input", "an assistant has none, so it must be 0");
  }
  assistant.vocabulary.tied = config.flag("tie_word_embeddings", true);
  assistant.vocabulary.soft_cap = 0;  // transformers applies none here.
  return assistant;
}

}  // namespace foveal
