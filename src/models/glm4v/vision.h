#pragma once

#include <memory>

#include "layers/model.h"
#include "models/common/grid_tower.h"

namespace foveal {

/// GLM-OCR's tower has no learned positions, nor a norm before them. Its blocks normalize each
/// query and key head, and all their projections have biases.
enum class GlmVariant { k4v, kOcr };

struct Glm4vVisionConfig : GridTowerConfig {
  Glm4vVisionConfig(const Config& config, int decoder_channels, GlmVariant variant);

  GlmVariant variant;
  int mlp_width;
  int merger_width;
  Activation activation;
  float norm_epsilon;
  bool attention_bias;
  int table_side;  // Of the square table of learned positions.
};

std::unique_ptr<Encoder> load_glm4v_vision(const Loader& in, const Glm4vVisionConfig& config,
                                           const PixelNormalization& normalization);

}  // namespace foveal
