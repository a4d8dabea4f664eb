#include "models/common/decoder_config.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "base/error.h"
#include "layers/mtp.h"
#include "layers/rope.h"

namespace foveal {
namespace {

constexpr int kMostLayers = 1024;

Heads read_heads(const Config& config, int channels, std::optional<int> default_size) {
  Heads heads;
  heads.query = config.size("num_attention_heads");
  heads.key_value = config.size("num_key_value_heads", heads.query);
  heads.size = config.size("head_dim", default_size.value_or(channels / heads.query));
  if (heads.query % heads.key_value != 0) {
    config.refuse("num_key_value_heads", "it must divide num_attention_heads");
  }
  if (heads.size > kMaxHeadSize || heads.size % 2 != 0) {
    config.refuse("head_dim", fmt::format("heads must have an even size of at most {}, not {}",
                                          kMaxHeadSize, heads.size));
  }
  if (heads.query > Config::kLargestSize / heads.size) {
    config.refuse("num_attention_heads", "that is too many");
  }
  return heads;
}

/// Refuses the keys with which transformers or vLLM make a different decoder of any family.
void refuse_other_decoders(const Config& config) {
  config.require("attention_chunk_size", "null", "foveal has no chunked attention");
  for (const char* key : {"rotary_emb_base", "rotary_pct", "rotary_emb_fraction"}) {
    config.require(key, "null", "foveal reads rope_theta and partial_rotary_factor instead");
  }
}

/// Refuses a sliding window in a family that has none: transformers and vLLM would still cut the
/// cache to it.
void refuse_windows(const Config& config, int context_length) {
  const int64_t window = config.integer("sliding_window", 0);
  if (config.flag("use_sliding_window", true) && window > 0 && window < context_length) {
    config.refuse("sliding_window", "this family has no sliding layers, so it must be null");
  }
  if (std::ranges::count(config.texts("layer_types"), "sliding_attention") > 0) {
    config.refuse("layer_types", "this family has no sliding layers");
  }
}

Rope read_decoder_rope(const Config& config, int head_size,
                       const DecoderConfig::Defaults& defaults) {
  if (!defaults.rotated_share) {
    for (const Config& level : {config, rope_settings(config)}) require_whole_rotation(level);
  }
  return read_rope(config,
                   read_rotated_channels(config, head_size, defaults.rotated_share.value_or(1)),
                   defaults.rope_theta);
}

class TextFamily : public Family {
 public:
  explicit TextFamily(DecoderConfig decoder) : decoder_(std::move(decoder)) {}

  int vocabulary_size() const override { return decoder_.vocabulary.size; }
  int context_length() const override { return decoder_.context_length; }

  TensorNames tensor_names(bool /*with_encoder*/) const override {
    return {.aliases = {{"embed_tokens.", "model.embed_tokens."},
                        {"layers.", "model.layers."},
                        {"norm.", "model.norm."}},
            .skips = {kSkipRopeBuffers}};
  }

  Model load(const Loader& root) const override {
    return decoder_.load(root / "model", root / "lm_head");
  }

 private:
  DecoderConfig decoder_;
};

}  // namespace

DecoderConfig::DecoderConfig(const Config& config, const Defaults& defaults)
    : vocabulary{.size = config.size("vocab_size"),
                 .channels = config.size("hidden_size"),
                 .tied = config.flag("tie_word_embeddings", false)},
      context_length(read_context_length(config, defaults.context_length)),
      norm_epsilon(static_cast<float>(config.number("rms_norm_eps", 1e-6))),
      mlp{.channels = vocabulary.channels,
          .width = config.size("intermediate_size", defaults.mlp_width),
          .activation = read_activation(config, "hidden_act", "silu")} {
  refuse_other_decoders(config);
  if (!defaults.slides) refuse_windows(config, context_length);
  const int layers = config.size_up_to("num_hidden_layers", {}, kMostLayers);
  const Heads heads = read_heads(config, vocabulary.channels, defaults.head_size);
  const bool bias = config.flag("attention_bias", false);
  attention.assign(layers, {.channels = vocabulary.channels,
                            .heads = heads,
                            .scale = 1 / std::sqrt(static_cast<float>(heads.size)),
                            .rope = read_decoder_rope(config, heads.size, defaults),
                            .input_bias = bias,
                            .output_bias = bias});
}

std::unique_ptr<Norm> DecoderConfig::load_norm(const Loader& in) const {
  return in.norm(Norm::Kind::kRms, vocabulary.channels, norm_epsilon, norm_offset);
}

Model DecoderConfig::load(const Loader& body, const Loader& head,
                          const LoadLayer& load_layer) const {
  std::vector<std::unique_ptr<Layer>> layers;
  layers.reserve(attention.size());
  for (int i = 0; i < std::ssize(attention); ++i) {
    const Loader in = (body / "layers" / i).quantizable();
    layers.push_back(load_layer ? load_layer(in, i)
                                : std::make_unique<DecoderLayer>(load_usual_parts(*this, in, i)));
  }
  Vocabulary ends = load_vocabulary(body / "embed_tokens", head, vocabulary);
  return {.decoder = {std::move(ends.embedding), std::move(layers), load_norm(body / "norm")},
          .head = std::move(ends.head)};
}

std::unique_ptr<const Drafter> DecoderConfig::load_mtp(const Loader& in,
                                                       LoadParts load_parts) const {
  DecoderConfig own = *this;
  own.recurrent.clear();
  own.attention.back().skips_first = true;
  const int last = static_cast<int>(attention.size()) - 1;
  const int channels = vocabulary.channels;
  const Projection join = (in / "fc").quantizable().projection({channels, 2 * channels}, false);
  return std::make_unique<Mtp>(
      in, channels,
      Mtp::Parts{.embedding_norm = load_norm(in / "pre_fc_norm_embedding"),
                 .hidden_norm = load_norm(in / "pre_fc_norm_hidden"),
                 .join = in.linear(join, in.limits().tokens),
                 .layer = load_parts(own, (in / "layers" / 0).quantizable(), last),
                 .last_norm = load_norm(in / "norm")});
}

DecoderLayer::Parts load_usual_parts(const DecoderConfig& config, const Loader& in, int index) {
  DecoderLayer::Parts layer{
      .before_mixer = config.load_norm(in / "input_layernorm"),
      .before_feed_forward = config.load_norm(in / "post_attention_layernorm")};
  if (config.recurrent.contains(index)) {
    layer.mixer = std::make_unique<DeltaNet>(in / "linear_attn", config.recurrent.at(index));
  } else {
    layer.mixer = std::make_unique<Attention>(in / "self_attn", config.attention[index]);
  }
  if (config.sparse.contains(index)) {
    layer.feed_forward = std::make_unique<Moe>(in / "mlp", config.sparse.at(index));
  } else {
    layer.feed_forward = std::make_unique<GatedMlp>(in / "mlp", config.mlp);
  }
  return layer;
}

std::unique_ptr<Family> make_text_family(DecoderConfig decoder) {
  return std::make_unique<TextFamily>(std::move(decoder));
}

std::vector<std::string> read_layer_types(const Config& config, std::string_view other) {
  std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && std::ssize(types) != config.size("num_hidden_layers")) {
    config.refuse("layer_types", "it must have one entry for each of num_hidden_layers");
  }
  for (const std::string& type : types) {
    if (type != "full_attention" && type != other) {
      config.refuse("layer_types", fmt::format("this model has full_attention and {}", other));
    }
  }
  return types;
}

void require_whole_rotation(const Config& settings) {
  settings.require("partial_rotary_factor", "1", "this family rotates all of a head");
}

Activation read_activation(const Config& config, const char* key, const char* fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Activation::kGeluTanh;
  if (name == "gelu") return Activation::kGeluExact;
  if (name == "quick_gelu") return Activation::kGeluQuick;
  config.refuse(key, "foveal has silu, gelu, gelu_pytorch_tanh and quick_gelu");
}

}  // namespace foveal
