// Qwen3.5: Qwen3-VL's tower without DeepStack, and a decoder in which three layers of four are
// Gated DeltaNet. Its norms multiply by 1 + weight, and its attention has an output gate.

#include "models/qwen3_5/qwen3_5.h"

#include <algorithm>
#include <string>
#include <utility>

#include "models/common/vision_family.h"
#include "models/qwen3/qwen3.h"
#include "models/qwen3_vl/qwen3_vl.h"

namespace foveal {
namespace {

DeltaNet::Config read_delta_net(const Config& text, const DecoderConfig& decoder) {
  const DeltaNet::Config net{
      .channels = decoder.vocabulary.channels,
      .key_heads = text.size_up_to("linear_num_key_heads", 16, 4096),
      .value_heads = text.size_up_to("linear_num_value_heads", 32, 4096),
      .key_size = text.size_up_to("linear_key_head_dim", 128, kMaxDeltaHeadSize),
      .value_size = text.size_up_to("linear_value_head_dim", 128, kMaxDeltaHeadSize),
      .taps = text.size_up_to("linear_conv_kernel_dim", 4, 64),
      .norm_epsilon = decoder.norm_epsilon};
  if (net.value_heads % net.key_heads != 0) {
    text.refuse("linear_num_key_heads", "it must divide linear_num_value_heads");
  }
  if (decoder.mlp.activation != Activation::kSilu) text.refuse("hidden_act", "DeltaNet needs silu");
  if (text.text("output_gate_type", "silu") != "silu") {
    text.require("output_gate_type", R"("swish")", "foveal gates DeltaNet's output only by SiLU");
  }
  text.require("linear_allow_neg_eigval", "false", "foveal keeps DeltaNet's beta from 0 to 1");
  return net;
}

void read_recurrent_layers(const Config& text, DecoderConfig& decoder) {
  const DeltaNet::Config net = read_delta_net(text, decoder);
  const std::vector<std::string> types = read_layer_types(text, "linear_attention");
  const int interval = text.size("full_attention_interval", 4);
  for (int i = 0; i < std::ssize(decoder.attention); ++i) {
    if (types.empty() ? (i + 1) % interval != 0 : types[i] == "linear_attention") {
      decoder.recurrent[i] = net;
    }
  }
}

DecoderConfig read_hybrid_decoder(const Config& text, std::optional<int> default_mlp_width) {
  DecoderConfig decoder = read_qwen3_decoder(text, {.head_size = 256,
                                                    .context_length = 32'768,
                                                    .mlp_width = default_mlp_width,
                                                    .rotated_share = 0.25});
  text.require("attn_output_gate", "true", "this family always gates its attention");
  text.require("layer_scale", "false", "this family does not scale its branches");
  decoder.norm_offset = 1;
  const Rope rope = with_three_axes(decoder.attention.front().rope, text, {11, 11, 10});
  for (Attention::Config& layer : decoder.attention) {
    layer.rope = rope;
    layer.head_norm_offset = 1;
    layer.gated = true;
  }
  read_recurrent_layers(text, decoder);
  return decoder;
}

/// Unset for a head of another form than the published one, which is then left unloaded.
std::optional<int> read_mtp_layers(const Config& text) {
  const int64_t layers = text.integer("mtp_num_hidden_layers", 0);
  if (layers > 1 || text.flag("mtp_use_dedicated_embeddings", false)) return std::nullopt;
  return layers == 1 ? 1 : 0;
}

bool is_causal_lm(const Config& config) {
  return config.text("model_type", "").ends_with("_text") ||
         std::ranges::any_of(config.texts("architectures"),
                             [](const std::string& name) { return name.ends_with("ForCausalLM"); });
}

std::unique_ptr<Family> make_qwen3_5_family(const Config& config,
                                            const std::filesystem::path& folder,
                                            DecoderConfig decoder) {
  return make_qwen_vision_family(
      config, folder, std::move(decoder),
      {.deepstack = false,
       .skips = {{"mtp.", "the layer that drafts further tokens is not used"}},
       .mtp_layers = read_mtp_layers(text_config_of(config)),
       .text_only = is_causal_lm(config)});
}

}  // namespace

std::unique_ptr<Family> open_qwen3_5(const Config& config, const std::filesystem::path& folder) {
  return make_qwen3_5_family(config, folder, read_hybrid_decoder(text_config_of(config), {}));
}

std::unique_ptr<Family> open_qwen3_5_moe(const Config& config,
                                         const std::filesystem::path& folder) {
  const Config text = text_config_of(config);
  const int shared_width = text.size("shared_expert_intermediate_size");
  DecoderConfig decoder = read_hybrid_decoder(text, shared_width);
  Moe::Config experts = read_experts(text, decoder);
  require_renormalized_experts(text);
  experts.shared_width = shared_width;
  for (int i = 0; i < std::ssize(decoder.attention); ++i) decoder.sparse[i] = experts;
  return make_qwen3_5_family(config, folder, std::move(decoder));
}

}  // namespace foveal
