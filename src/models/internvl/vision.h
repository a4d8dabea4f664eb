#pragma once

#include <memory>

#include "models/common/siglip.h"

namespace foveal {

/// InternViT has SigLIP's shape, with a class token and a scale on each branch.
struct InternVitConfig : SiglipConfig {
  /// `config` is all of config.json.
  explicit InternVitConfig(const Config& config);

  Norm::Kind norm_kind;
  bool attention_bias;
  bool normalizes_queries_and_keys;
  Activation projector_activation;
};

/// `in` holds `vision_tower` and `multi_modal_projector`.
std::unique_ptr<Encoder> load_intern_vit(const Loader& in, const InternVitConfig& config,
                                         const PixelNormalization& normalization, int out_channels);

}  // namespace foveal
