#pragma once

#include <memory>

#include "checkpoint/config.h"
#include "layers/model.h"
#include "layers/patch_embedding.h"

namespace foveal {

/// Gemma 4's `vision_config`. A token is a square of `merge_size` patches along a side.
struct Gemma4VisionConfig : PatchShape {
  Gemma4VisionConfig(const Config& config, bool is_unified);

  /// The most tokens along one side of an image, for which there are positions.
  int longest_side() const { return unified ? table_size : table_size / merge_size; }

  bool unified;  // There is no tower: each token's pixels go through one linear layer.
  int channels = 0;
  int table_size = 0;  // Of each of the two tables of positions.
  float norm_epsilon;

  // Only for a tower.
  int depth = 0;
  Heads heads;
  int mlp_width = 0;
  double rope_theta = 0;
  bool clipped = false;       // Each linear layer has bounds on its input and its output.
  bool standardized = false;  // The pooled output has a bias and a scale.
};

/// `body` holds `vision_tower` or `vision_embedder`, and `embed_vision`.
std::unique_ptr<Encoder> load_gemma4_vision(const Loader& body, const Gemma4VisionConfig& config,
                                            const PixelNormalization& normalization,
                                            int out_channels);

}  // namespace foveal
