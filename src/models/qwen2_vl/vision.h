#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "layers/model.h"
#include "models/common/grid_tower.h"

namespace foveal {

struct Qwen2VlVisionConfig : GridTowerConfig {
  using GridTowerConfig::GridTowerConfig;

  int mlp_width = 0;
  Activation activation = Activation::kNone;

  // The rest is Qwen2.5-VL's.
  bool gated = false;            // RMS norms and gated MLPs, for layer norms and plain ones.
  int window_side = 0;           // In tokens. If not 0, patches attend within such squares,
  std::vector<int> full_blocks;  // except in these blocks.
  std::optional<float> positions_per_second;  // Of a video. If unset, each block takes one.
};

Qwen2VlVisionConfig read_qwen2_vl_vision(const Config& config, int decoder_channels);
Qwen2VlVisionConfig read_qwen2_5_vl_vision(const Config& config, int decoder_channels);

std::unique_ptr<Encoder> load_qwen2_vl_vision(const Loader& in, const Qwen2VlVisionConfig& config,
                                              const PixelNormalization& normalization);

}  // namespace foveal
