#include "models/common/grid_tower.h"

#include <cmath>

#include "base/error.h"
#include "layers/rope.h"
#include "models/common/decoder_config.h"

namespace foveal {

GridTowerConfig::GridTowerConfig(const Config& config, const Defaults& defaults,
                                 int decoder_channels)
    : PatchShape{.patch_size = config.size_up_to("patch_size", defaults.patch_size, 64),
                 .temporal_size = config.size_up_to("temporal_patch_size", 2, 8),
                 .merge_size = config.size_up_to("spatial_merge_size", 2, 8)},
      depth(config.size_up_to("depth", defaults.depth, 1024)),
      channels(config.size_up_to("hidden_size", defaults.channels, 1 << 16)),
      heads(config.size("num_attention_heads", config.size("num_heads", defaults.heads))),
      out_channels(config.size("out_hidden_size", decoder_channels)),
      rope_theta(read_axial_theta(config)) {
  config.require("in_channels", "3", "images are RGB");
  if (channels % (4 * heads) != 0 || channels / heads > kMaxHeadSize) {
    config.refuse("num_heads", fmt::format("it must cut hidden_size into heads whose size is a "
                                           "multiple of 4, up to {}",
                                           kMaxHeadSize));
  }
  if (out_channels != decoder_channels) {
    config.refuse("out_hidden_size", "it must equal the hidden_size of text_config");
  }
}

SegmentAttention::Spec GridTowerConfig::attention_spec(const PassLimits& limits) const {
  const int head_size = channels / heads;
  return {.heads = {heads, heads, head_size},
          .scale = 1 / std::sqrt(static_cast<float>(head_size)),
          .rope = axial_rope(head_size, rope_theta),
          .max_tokens = limits.encoder_rows * patches_per_token()};
}

TensorNames grid_model_names(bool with_encoder) {
  TensorNames names{.aliases = {{"visual.", "model.visual."},
                                {"language_model.model.", "model.language_model."},
                                {"language_model.lm_head.", "lm_head."},
                                {"language_model.", "model.language_model."},
                                {"model.embed_tokens.", "model.language_model.embed_tokens."},
                                {"model.layers.", "model.language_model.layers."},
                                {"model.norm.", "model.language_model.norm."}},
                    .skips = {kSkipRopeBuffers}};
  if (!with_encoder) names.skips.push_back({"model.visual.", "the vision tower is not loaded"});
  return names;
}

}  // namespace foveal
