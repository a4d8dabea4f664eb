#pragma once

#include <memory>

#include "layers/model.h"
#include "models/common/grid_tower.h"

namespace foveal {

struct Glm4vVisionConfig : GridTowerConfig {
  Glm4vVisionConfig(const Config& config, int decoder_channels);

  int merger_width;
  Activation activation;
  float norm_epsilon;
  bool attention_bias;
  int table_side;  // Of the square table of learned positions.
};

std::unique_ptr<Encoder> load_glm4v_vision(const Loader& in, const Glm4vVisionConfig& config,
                                           const PixelNormalization& normalization);

}  // namespace foveal
