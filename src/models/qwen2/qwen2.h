#pragma once

#include "models/common/decoder_config.h"
#include "models/family.h"

namespace foveal {

/// What a config class assumes where config.json is silent. These are the text model's.
struct Qwen2Defaults {
  double rope_theta = 10'000;
  double norm_epsilon = 1e-6;
  int full_layers = 28;  // `max_window_layers`
};

/// Llama's decoder, with biases on queries, keys and values.
DecoderConfig read_qwen2(const Config& config, const Qwen2Defaults& defaults = {});

std::unique_ptr<Family> open_qwen2(const Config& config, const std::filesystem::path& folder);

}  // namespace foveal
