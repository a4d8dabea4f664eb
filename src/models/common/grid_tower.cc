#include "models/common/grid_tower.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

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
      channels(config.size_up_to(defaults.channels_key, defaults.channels, 1 << 16)),
      heads(config.size("num_attention_heads", config.size("num_heads", defaults.heads))),
      out_channels(config.size(defaults.out_channels_key, decoder_channels)),
      rope_theta(read_axial_theta(config)) {
  config.require("in_channels", "3", "images are RGB");
  if (channels % (4 * heads) != 0 || channels / heads > kMaxHeadSize) {
    config.refuse("num_heads", fmt::format("it must cut {} into heads whose size is a "
                                           "multiple of 4, up to {}",
                                           defaults.channels_key, kMaxHeadSize));
  }
  if (out_channels != decoder_channels) {
    config.refuse(defaults.out_channels_key, "it must equal the hidden_size of the decoder");
  }
}

SegmentAttention::Spec GridTowerConfig::attention_spec(const PassLimits& limits) const {
  const int head_size = channels / heads;
  return {.heads = {heads, heads, head_size},
          .scale = 1 / std::sqrt(static_cast<float>(head_size)),
          .rope = axial_rope(head_size, rope_theta),
          .max_tokens = limits.encoder_rows * patches_per_token()};
}

Rope with_axes_in_runs(Rope rope, const Config& text, std::vector<int> default_sections) {
  const std::vector<int> runs =
      read_mrope_sections(text, std::move(default_sections), /*interleaved=*/false);
  if (std::ranges::min(runs) < 0 ||
      std::accumulate(runs.begin(), runs.end(), int64_t{0}) != std::ssize(rope.axes)) {
    rope_settings(text).refuse(
        "mrope_section",
        fmt::format("it must have three entries that add up to the {} rotated pairs",
                    rope.axes.size()));
  }
  rope.axes.clear();
  for (uint8_t axis = 0; axis < 3; ++axis) rope.axes.insert(rope.axes.end(), runs[axis], axis);
  return rope;
}

TensorNames grid_model_names(bool with_encoder) {
  // transformers 5.5 saved Qwen3.5 under the first two.
  TensorNames names{
      .aliases = {{"model.language_model.language_model.language_model.", "model.language_model."},
                  {"model.language_model.visual.", "model.visual."},
                  {"visual.", "model.visual."},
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
