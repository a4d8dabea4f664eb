#include "models/qwen3_vl/vision.h"

#include <cmath>

#include "layers/mlp.h"
#include "layers/vision_block.h"
#include "models/common/decoder_config.h"

namespace foveal {
namespace {

std::unique_ptr<Norm> layer_norm(const Loader& in, int channels) {
  return in.norm(Norm::Kind::kLayer, channels, 1e-6f);
}

Mlp load_mlp(const Loader& in, int inputs, int width, Activation activation, int outputs,
             int max_rows) {
  return {in, (in / "linear_fc1").projection({width, inputs}, true), activation,
          (in / "linear_fc2").projection({outputs, width}, true), max_rows};
}

VisionBlock<Mlp> load_qwen_block(const Loader& in, const Qwen3VlVisionConfig& config,
                                 const SegmentAttention::Spec& spec) {
  const int channels = config.channels;
  return {layer_norm(in / "norm1", channels),
          VisionAttention(in, (in / "attn.qkv").projection({3 * channels, channels}, true), spec,
                          (in / "attn.proj").projection({channels, channels}, true)),
          layer_norm(in / "norm2", channels),
          load_mlp(in / "mlp", channels, config.mlp_width, config.activation, channels,
                   spec.max_tokens)};
}

/// Turns each square of patches into one token of the decoder's width.
class PatchMerger {
 public:
  enum class Normalize { kEachPatch, kJoinedPatches };

  PatchMerger(const Loader& in, const Qwen3VlVisionConfig& config, Normalize normalize)
      : patches_(config.patches_per_token()),
        joined_for_norm_(normalize == Normalize::kJoinedPatches ? patches_ : 1),
        norm_(layer_norm(in / "norm", config.channels * joined_for_norm_)),
        mlp_(load_mlp(in, config.channels * patches_, config.channels * patches_,
                      Activation::kGeluExact, config.out_channels, in.limits().encoder_rows)) {}

  void forward(Workspace& workspace, Residual& stream, Matrix out) const {
    const Matrix normed = stream.normed(*norm_, joined_for_norm_);
    mlp_.run(workspace, normed.joined_rows(patches_ / joined_for_norm_), out);
  }

 private:
  int patches_;
  int joined_for_norm_;
  std::unique_ptr<Norm> norm_;
  Mlp mlp_;
};

class QwenVisionTower : public Encoder {
 public:
  QwenVisionTower(const Loader& in, const Qwen3VlVisionConfig& config,
                  const PixelNormalization& normalization)
      : config_(config),
        patch_embedding_(in / "patch_embed.proj", config, config.channels, normalization),
        positions_(in / "pos_embed", config.table_side, config.channels, bilinear_taps),
        merger_(in / "merger", config, PatchMerger::Normalize::kEachPatch) {
    const SegmentAttention::Spec attention = config.attention_spec(in.limits());
    for (int i = 0; i < config.depth; ++i) {
      blocks_.push_back(load_qwen_block(in / "blocks" / i, config, attention));
    }
    for (int i = 0; i < std::ssize(config.deepstack_blocks); ++i) {
      deepstack_mergers_.emplace_back(in / "deepstack_merger_list" / i, config,
                                      PatchMerger::Normalize::kJoinedPatches);
    }
  }

  int row_width() const override {
    return config_.out_channels * (1 + static_cast<int>(deepstack_mergers_.size()));
  }

  MediaPlan plan_of_size(int rows) const override { return config_.plan_of_size(rows); }

  EncoderPass encode(Workspace& workspace, std::span<const MediaItem* const> items,
                     Matrix out) const override {
    const auto level = [&](size_t index) {
      return out.col_range(static_cast<int>(index) * config_.out_channels, config_.out_channels);
    };
    const Workspace::Scope scope(workspace);
    const PatchGrid grid(items, config_.merge_size);
    const DeviceGrid device_grid(workspace, grid);
    Residual stream(workspace, grid.patches(), config_.channels);
    patch_embedding_.run(workspace, items, stream.values());
    positions_.add_to(workspace, grid, stream.values());

    size_t taken = 0;
    for (int i = 0; i < config_.depth; ++i) {
      blocks_[i].forward(workspace, device_grid, stream);
      if (taken < deepstack_mergers_.size() && config_.deepstack_blocks[taken] == i) {
        deepstack_mergers_[taken].forward(workspace, stream, level(1 + taken));
        ++taken;
      }
      co_yield (i + 1.0) / config_.depth;
    }
    merger_.forward(workspace, stream, level(0));
  }

 private:
  Qwen3VlVisionConfig config_;
  PatchEmbedding patch_embedding_;
  PositionTable positions_;
  std::vector<VisionBlock<Mlp>> blocks_;
  std::vector<PatchMerger> deepstack_mergers_;
  PatchMerger merger_;
};

}  // namespace

Qwen3VlVisionConfig::Qwen3VlVisionConfig(const Config& config, int decoder_channels, bool deepstack)
    : GridTowerConfig(config, {.depth = 27, .channels = 1152, .heads = 16, .patch_size = 16},
                      decoder_channels),
      mlp_width(config.size("intermediate_size", 4304)),
      activation(read_activation(config, "hidden_act", "gelu_pytorch_tanh")),
      table_side(static_cast<int>(std::sqrt(config.size("num_position_embeddings", 2304)))),
      deepstack_blocks(deepstack ? config.integers("deepstack_visual_indexes", {8, 16, 24})
                                 : std::vector<int>()) {
  int previous = -1;
  for (const int block : deepstack_blocks) {
    if (block <= previous || block >= depth) {
      config.refuse("deepstack_visual_indexes", "it must list blocks below depth, in order");
    }
    previous = block;
  }
}

std::unique_ptr<Encoder> load_qwen3_vl_vision(const Loader& in, const Qwen3VlVisionConfig& config,
                                              const PixelNormalization& normalization) {
  return std::make_unique<QwenVisionTower>(in.unsplit(), config, normalization);
}

}  // namespace foveal
