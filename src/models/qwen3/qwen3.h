#pragma once

#include "models/dense_decoder.h"
#include "models/family.h"

namespace foveal {

/// Llama's decoder, with each query and key head normalized before the rope.
DenseDecoderConfig read_qwen3_decoder(const Config& config,
                                      const DenseDecoderConfig::Defaults& defaults);

/// Routed experts, renormalized, as every Qwen config spells them.
MixtureOfExperts::Config read_experts(const Config& config, const DenseDecoderConfig& decoder);

/// Puts experts in every `decoder_sparse_step`-th layer, apart from `mlp_only_layers`.
void read_sparse_layers(const Config& config, bool renormalize, DenseDecoderConfig& decoder);

std::unique_ptr<Family> open_qwen3(const Config& config, const std::filesystem::path& folder);
std::unique_ptr<Family> open_qwen3_moe(const Config& config, const std::filesystem::path& folder);

}  // namespace foveal
