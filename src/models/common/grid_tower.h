#pragma once

#include <vector>

#include "checkpoint/config.h"
#include "layers/patch_embedding.h"

namespace foveal {

/// The part of a `vision_config` that Qwen2-VL introduced and others keep: a transformer over a
/// grid of patches of any shape, with an axial rope, whose squares of patches become tokens.
struct GridTowerConfig : PatchShape {
  /// What a family's config class assumes where config.json is silent.
  struct Defaults {
    int depth = 0;
    int channels = 0;
    int heads = 0;
    int patch_size = 0;
    const char* channels_key = "hidden_size";
    const char* out_channels_key = "out_hidden_size";
  };

  GridTowerConfig(const Config& config, const Defaults& defaults, int decoder_channels);

  SegmentAttention::Spec attention_spec(const PassLimits& limits) const;

  int depth;
  int channels;
  int heads;
  int out_channels;
  double rope_theta;
};

/// `rope`, whose pairs follow time, height and width in three runs, as `mrope_section` says.
Rope with_axes_in_runs(Rope rope, const Config& text, std::vector<int> default_sections);

/// Maps each published naming of a checkpoint with such a tower to `model.visual`,
/// `model.language_model` and `lm_head`.
TensorNames grid_model_names(bool with_encoder);

}  // namespace foveal
