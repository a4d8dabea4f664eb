#pragma once

#include "models/common/decoder_config.h"
#include "models/family.h"

namespace foveal {

/// Llama's decoder, with each query and key head normalized before the rope.
DecoderConfig read_qwen3_decoder(const Config& config, const DecoderConfig::Defaults& defaults);

/// The layers that `layer_types` names slide; or else those from `max_window_layers` on.
void read_qwen_windows(const Config& config, int default_full_layers,
                       std::vector<Attention::Config>& layers);

/// Routed experts, renormalized, as every Qwen config spells them.
Moe::Config read_experts(const Config& config, const DecoderConfig& decoder);

/// Refuses `norm_topk_prob: false`, for families in which transformers ignores the key while vLLM
/// follows it.
void require_renormalized_experts(const Config& config);

/// Puts experts in every `decoder_sparse_step`-th layer, apart from `mlp_only_layers`.
void read_sparse_layers(const Config& config, bool renormalize, DecoderConfig& decoder);

/// The decoders of the two text families, which InternVL also builds on.
DecoderConfig read_qwen3(const Config& config);
DecoderConfig read_qwen3_moe(const Config& config);

std::unique_ptr<Family> open_qwen3(const Config& config, const std::filesystem::path& folder);
std::unique_ptr<Family> open_qwen3_moe(const Config& config, const std::filesystem::path& folder);

}  // namespace foveal
