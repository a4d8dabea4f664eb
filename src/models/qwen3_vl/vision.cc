#include "models/qwen3_vl/vision.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "layers/mlp.h"
#include "layers/rope.h"
#include "layers/vision_attention.h"
#include "models/dense_decoder.h"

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

int patches_per_token(const Qwen3VlVisionConfig& config) {
  return config.merge_size * config.merge_size;
}

class QwenVisionBlock {
 public:
  QwenVisionBlock(const Loader& in, const Qwen3VlVisionConfig& config,
                  const SegmentAttention::Spec& spec)
      : before_attention_(layer_norm(in / "norm1", config.channels)),
        attention_(in, (in / "attn.qkv").projection({3 * config.channels, config.channels}, true),
                   spec, (in / "attn.proj").projection({config.channels, config.channels}, true)),
        before_mlp_(layer_norm(in / "norm2", config.channels)),
        mlp_(load_mlp(in / "mlp", config.channels, config.mlp_width, config.activation,
                      config.channels, spec.max_tokens)) {}

  void forward(Workspace& workspace, const DeviceGrid& grid, Residual& stream) const {
    stream.add(attention_.run(workspace, grid, stream.normed(*before_attention_)));
    const Matrix normed = stream.normed(*before_mlp_);
    mlp_.run(workspace, normed, normed);
    stream.add({normed});
  }

 private:
  std::unique_ptr<Norm> before_attention_;
  VisionAttention attention_;
  std::unique_ptr<Norm> before_mlp_;
  Mlp mlp_;
};

/// Turns each square of patches into one token of the decoder's width.
class PatchMerger {
 public:
  enum class Normalize { kEachPatch, kJoinedPatches };

  PatchMerger(const Loader& in, const Qwen3VlVisionConfig& config, Normalize normalize)
      : patches_(patches_per_token(config)),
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
        normalization_(normalization),
        position_table_(
            in.backend(),
            (in / "pos_embed").weight({config.table_side * config.table_side, config.channels})),
        merger_(in / "merger", config, PatchMerger::Normalize::kEachPatch) {
    const int head_size = config.channels / config.heads;
    const SegmentAttention::Spec attention{
        .heads = {config.heads, config.heads, head_size},
        .scale = 1 / std::sqrt(static_cast<float>(head_size)),
        .rope = axial_rope(head_size, config.rope_theta),
        .max_tokens = in.limits().encoder_rows * patches_per_token(config)};
    const Shape kernel{config.channels, 3, config.temporal_size, config.patch_size,
                       config.patch_size};
    patch_embedding_ =
        in.linear((in / "patch_embed.proj").projection(kernel, true), attention.max_tokens);
    for (int i = 0; i < config.depth; ++i)
      blocks_.emplace_back(in / "blocks" / i, config, attention);
    for (int i = 0; i < std::ssize(config.deepstack_blocks); ++i) {
      deepstack_mergers_.emplace_back(in / "deepstack_merger_list" / i, config,
                                      PatchMerger::Normalize::kJoinedPatches);
    }
  }

  int row_width() const override {
    return config_.out_channels * (1 + static_cast<int>(deepstack_mergers_.size()));
  }

  MediaPlan plan_of_size(int rows) const override {
    const int side = config_.patch_size * config_.merge_size;
    return {.frames = config_.temporal_size,
            .size = {rows * side, side},
            .blocks = {{.grid_height = 1, .grid_width = rows}}};
  }

  void encode(Workspace& workspace, std::span<const MediaItem* const> items,
              Matrix out) const override {
    const auto level = [&](size_t index) {
      return out.col_range(static_cast<int>(index) * config_.out_channels, config_.out_channels);
    };
    const Workspace::Scope scope(workspace);
    const PatchGrid grid(items, config_.merge_size);
    const DeviceGrid device_grid(workspace, grid);
    Residual stream(workspace, grid.patches(), config_.channels);
    embed_patches(workspace, items, stream.values());
    add_positions(workspace, grid, stream.values());

    size_t taken = 0;
    for (int i = 0; i < config_.depth; ++i) {
      blocks_[i].forward(workspace, device_grid, stream);
      if (taken < deepstack_mergers_.size() && config_.deepstack_blocks[taken] == i) {
        deepstack_mergers_[taken].forward(workspace, stream, level(1 + taken));
        ++taken;
      }
    }
    merger_.forward(workspace, stream, level(0));
  }

 private:
  void embed_patches(Workspace& workspace, std::span<const MediaItem* const> items,
                     Matrix out) const {
    const Workspace::Scope scope(workspace);
    const Matrix patches = workspace.activations(
        out.rows, 3 * config_.temporal_size * config_.patch_size * config_.patch_size);
    int first = 0;
    for (const MediaItem* item : items) {
      const Workspace::Scope item_scope(workspace);
      const MediaPlan& plan = item->plan;
      const int count = plan.rows() * patches_per_token(config_);
      const uint8_t* pixels = workspace.upload<uint8_t>(item->pixels, plan.pixel_bytes()).device;
      workspace.backend().run(CutPatches{.pixels = pixels,
                                         .frames = plan.frames,
                                         .height = plan.size.height,
                                         .width = plan.size.width,
                                         .patch_size = config_.patch_size,
                                         .temporal_size = config_.temporal_size,
                                         .merge_size = config_.merge_size,
                                         .mean = normalization_.mean,
                                         .deviation = normalization_.deviation,
                                         .to = patches.row_range(first, count)});
      first += count;
    }
    patch_embedding_->run(patches, out);
  }

  void add_positions(Workspace& workspace, const PatchGrid& grid, Matrix stream) const {
    const Workspace::Scope scope(workspace);
    const TableTaps taps = bilinear_taps(grid, config_.table_side);
    workspace.backend().run(BlendRows{.from = position_table_.values(),
                                      .rows = workspace.upload<int32_t>(taps.rows).device,
                                      .weights = workspace.upload<float>(taps.weights).device,
                                      .taps = taps.taps,
                                      .to = stream});
  }

  Qwen3VlVisionConfig config_;
  PixelNormalization normalization_;
  std::unique_ptr<Linear> patch_embedding_;
  DeviceTable position_table_;
  std::vector<QwenVisionBlock> blocks_;
  std::vector<PatchMerger> deepstack_mergers_;
  PatchMerger merger_;
};

}  // namespace

Qwen3VlVisionConfig::Qwen3VlVisionConfig(const Config& config, int decoder_channels, bool deepstack)
    : depth(config.size_up_to("depth", 27, 1024)),
      channels(config.size_up_to("hidden_size", 1152, 1 << 16)),
      heads(config.size("num_heads", 16)),
      mlp_width(config.size("intermediate_size", 4304)),
      activation(read_activation(config, "hidden_act", "gelu_pytorch_tanh")),
      patch_size(config.size_up_to("patch_size", 16, 64)),
      temporal_size(config.size_up_to("temporal_patch_size", 2, 8)),
      merge_size(config.size_up_to("spatial_merge_size", 2, 8)),
      table_side(static_cast<int>(std::sqrt(config.size("num_position_embeddings", 2304)))),
      out_channels(config.size("out_hidden_size")),
      rope_theta(config.child("rope_parameters").number("rope_theta", 10'000)),
      deepstack_blocks(deepstack ? config.integers("deepstack_visual_indexes", {8, 16, 24})
                                 : std::vector<int>()) {
  if (channels % (4 * heads) != 0 || channels / heads > kMaxHeadSize) {
    config.refuse("num_heads", fmt::format("it must cut hidden_size into heads whose size is a "
                                           "multiple of 4, up to {}",
                                           kMaxHeadSize));
  }
  if (out_channels != decoder_channels) {
    config.refuse("out_hidden_size", "it must equal the hidden_size of text_config");
  }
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
