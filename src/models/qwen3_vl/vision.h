#pragma once

#include <memory>
#include <vector>

#include "layers/model.h"
#include "models/common/grid_tower.h"

namespace foveal {

struct Qwen3VlVisionConfig : GridTowerConfig {
  Qwen3VlVisionConfig(const Config& config, int decoder_channels, bool deepstack);

  int mlp_width;
  Activation activation;
  int table_side;                     // Of the square table of learned positions.
  std::vector<int> deepstack_blocks;  // Whose outputs join the decoder's first layers.
};

std::unique_ptr<Encoder> load_qwen3_vl_vision(const Loader& in, const Qwen3VlVisionConfig& config,
                                              const PixelNormalization& normalization);

}  // namespace foveal
