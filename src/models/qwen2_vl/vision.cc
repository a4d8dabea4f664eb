#include "models/qwen2_vl/vision.h"

#include <algorithm>
#include <type_traits>

#include "layers/mlp.h"
#include "layers/vision_block.h"
#include "models/common/decoder_config.h"

namespace foveal {
namespace {

/// A grid's tokens in the order of their windows, so that each window is a run of patches. Windows
/// at the right and bottom edges are smaller. A `side` of 0 makes each segment one window.
struct WindowOrder {
  WindowOrder(const PatchGrid& grid, int merge_size, int side) : whole(grid), windows(grid) {
    const int patches = merge_size * merge_size;
    whole.positions.clear();
    windows.starts = {0};
    for (size_t i = 0; i < grid.segments.size(); ++i) {
      const int height = grid.segments[i].height / merge_size;
      const int width = grid.segments[i].width / merge_size;
      const int step = side > 0 ? side : std::max(height, width);
      for (int top = 0; top < height; top += step) {
        for (int left = 0; left < width; left += step) {
          for (int row = top; row < std::min(top + step, height); ++row) {
            for (int col = left; col < std::min(left + step, width); ++col) {
              tokens.push_back(grid.starts[i] / patches + row * width + col);
            }
          }
          windows.starts.push_back(static_cast<int32_t>(tokens.size()) * patches);
        }
      }
    }
    for (const int32_t token : tokens) {
      const auto first = grid.positions.begin() + int64_t{token} * patches;
      whole.positions.insert(whole.positions.end(), first, first + patches);
    }
    windows.positions = whole.positions;
  }

  std::vector<int32_t> tokens;  // Where each lies in reading order.
  PatchGrid whole;              // Both have the patches in this order.
  PatchGrid windows;            // Its `starts` are those of the windows.
};

/// `FeedForward` is Mlp for Qwen2-VL, and GatedMlp for Qwen2.5-VL.
template <class FeedForward>
class Qwen2VlTower : public Encoder {
 public:
  Qwen2VlTower(const Loader& in, const Qwen2VlVisionConfig& config,
               const PixelNormalization& normalization)
      : config_(config),
        patch_embedding_(in / "patch_embed.proj", config, config.channels, normalization,
                         /*has_bias=*/false),
        merger_norm_(load_norm(in / "merger.ln_q")),
        merger_(load_merger(in / "merger.mlp")) {
    const SegmentAttention::Spec attention = config.attention_spec(in.limits());
    for (int i = 0; i < config.depth; ++i) {
      blocks_.push_back(load_block(in / "blocks" / i, attention));
    }
  }

  int row_width() const override { return config_.out_channels; }
  MediaPlan plan_of_size(int rows) const override { return config_.plan_of_size(rows); }

  EncoderPass encode(Workspace& workspace, std::span<const MediaItem* const> items,
                     Matrix out) const override {
    const Workspace::Scope scope(workspace);
    const int joined = config_.patches_per_token();
    const WindowOrder order(PatchGrid(items, config_.merge_size), config_.merge_size,
                            config_.window_side);
    const int32_t* tokens = workspace.upload<int32_t>(order.tokens).device;
    const DeviceGrid whole(workspace, order.whole);
    const DeviceGrid windows(workspace, order.windows);
    Residual stream(workspace, out.rows * joined, config_.channels);
    {
      const Workspace::Scope embedding_scope(workspace);
      const Matrix patches = workspace.matrix(out.rows * joined, config_.channels, DType::kFloat32);
      patch_embedding_.run(workspace, items, patches);
      workspace.backend().run(CopyRows{.from = patches.joined_rows(joined),
                                       .from_rows = tokens,
                                       .to = stream.values().joined_rows(joined),
                                       .count = out.rows});
    }
    for (int i = 0; i < config_.depth; ++i) {
      const bool is_full = std::ranges::count(config_.full_blocks, i) > 0;
      blocks_[i].forward(workspace, is_full ? whole : windows, stream);
      co_yield (i + 1.0) / config_.depth;
    }
    const Matrix merged = workspace.activations(out.rows, out.cols);
    merger_.run(workspace, stream.normed(*merger_norm_).joined_rows(joined), merged);
    workspace.backend().run(
        CopyRows{.from = merged, .to = out, .to_rows = tokens, .count = out.rows});
  }

 private:
  static constexpr bool kGated = std::is_same_v<FeedForward, GatedMlp>;

  std::unique_ptr<Norm> load_norm(const Loader& in) const {
    return in.norm(kGated ? Norm::Kind::kRms : Norm::Kind::kLayer, config_.channels, 1e-6f);
  }

  FeedForward load_feed_forward(const Loader& in, int max_rows) const {
    const int channels = config_.channels;
    const int width = config_.mlp_width;
    if constexpr (kGated) {
      return {in, {channels, width, config_.activation, /*bias=*/true}, max_rows};
    } else {
      return {in, (in / "fc1").projection({width, channels}, true), config_.activation,
              (in / "fc2").projection({channels, width}, true), max_rows};
    }
  }

  VisionBlock<FeedForward> load_block(const Loader& in, const SegmentAttention::Spec& spec) const {
    const int channels = config_.channels;
    return {load_norm(in / "norm1"),
            VisionAttention(in, (in / "attn.qkv").projection({3 * channels, channels}, true), spec,
                            (in / "attn.proj").projection({channels, channels}, true)),
            load_norm(in / "norm2"), load_feed_forward(in / "mlp", spec.max_tokens)};
  }

  Mlp load_merger(const Loader& in) const {
    const int width = config_.channels * config_.patches_per_token();
    return {in, (in / 0).projection({width, width}, true), Activation::kGeluExact,
            (in / 2).projection({config_.out_channels, width}, true), in.limits().encoder_rows};
  }

  Qwen2VlVisionConfig config_;
  PatchEmbedding patch_embedding_;
  std::vector<VisionBlock<FeedForward>> blocks_;
  std::unique_ptr<Norm> merger_norm_;
  Mlp merger_;
};

}  // namespace

Qwen2VlVisionConfig read_qwen2_vl_vision(const Config& config, int decoder_channels) {
  Qwen2VlVisionConfig tower(config,
                            {.depth = 32,
                             .channels = 1280,
                             .heads = 16,
                             .patch_size = 14,
                             .channels_key = "embed_dim",
                             .out_channels_key = "hidden_size"},
                            decoder_channels);
  tower.mlp_width = tower.channels * config.size_up_to("mlp_ratio", 4, 64);
  tower.activation = read_activation(config, "hidden_act", "quick_gelu");
  return tower;
}

Qwen2VlVisionConfig read_qwen2_5_vl_vision(const Config& config, int decoder_channels) {
  Qwen2VlVisionConfig tower(config, {.depth = 32, .channels = 3584, .heads = 16, .patch_size = 14},
                            decoder_channels);
  tower.mlp_width = config.size("intermediate_size", 3420);
  tower.activation = read_activation(config, "hidden_act", "silu");
  tower.gated = true;
  tower.window_side = config.size("window_size", 112) / tower.token_side();
  if (tower.window_side == 0) config.refuse("window_size", "a window must hold a whole token");
  tower.full_blocks = config.integers("fullatt_block_indexes", {7, 15, 23, 31});
  tower.positions_per_second = static_cast<float>(config.number("tokens_per_second", 4));
  if (*tower.positions_per_second <= 0) config.refuse("tokens_per_second", "it must be above 0");
  return tower;
}

std::unique_ptr<Encoder> load_qwen2_vl_vision(const Loader& in, const Qwen2VlVisionConfig& config,
                                              const PixelNormalization& normalization) {
  if (config.gated) {
    return std::make_unique<Qwen2VlTower<GatedMlp>>(in.unsplit(), config, normalization);
  }
  return std::make_unique<Qwen2VlTower<Mlp>>(in.unsplit(), config, normalization);
}

}  // namespace foveal
