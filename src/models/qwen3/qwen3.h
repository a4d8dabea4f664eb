#pragma once

#include "models/dense_decoder.h"
#include "models/family.h"

namespace foveal {

/// Llama's decoder, with each query and key head normalized before the rope.
DenseDecoderConfig read_qwen3_decoder(const Config& config, double default_rope_theta,
                                      int default_context_length);

std::unique_ptr<Family> open_qwen3(const Config& config, const std::filesystem::path& folder);

}  // namespace foveal
