// Gemma 4's two kinds of encoder. Both end in an RMS norm without weights and a projection.

#include "models/gemma4/vision.h"

#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "layers/rope.h"
#include "models/common/decoder_config.h"
#include "models/gemma4/vision_block.h"

namespace foveal {
namespace {

void add_weighted_rows(Workspace& workspace, Matrix from, const std::vector<int32_t>& rows,
                       float weight, int taps, Matrix to) {
  const Workspace::Scope scope(workspace);
  const std::vector<float> weights(rows.size(), weight);
  workspace.backend().run(BlendRows{.from = from,
                                    .rows = workspace.upload<int32_t>(rows).device,
                                    .weights = workspace.upload<float>(weights).device,
                                    .taps = taps,
                                    .to = to});
}

Matrix zeroed_matrix(Workspace& workspace, int rows, int cols) {
  const Matrix zeros = workspace.matrix(rows, cols, DType::kFloat32);
  workspace.backend().fill(zeros.data, 0, sizeof(float) * rows * zeros.stride);
  return zeros;
}

class Gemma4Encoder : public Encoder {
 public:
  Gemma4Encoder(const Loader& body, const Gemma4VisionConfig& config, int out_channels)
      : config_(config),
        out_channels_(out_channels),
        norm_(body.backend().make<Norm>(weightless_norm(config.channels, config.norm_epsilon))),
        projection_(body.linear((body / "embed_vision.embedding_projection")
                                    .projection({out_channels, config.channels}, false),
                                body.limits().encoder_rows)) {}

  int row_width() const override { return out_channels_; }

  /// Frames of one token, since a single frame could outgrow the tables of positions.
  MediaPlan plan_of_size(int rows) const override {
    return {.frames = rows,
            .size = {config_.token_side(), config_.token_side()},
            .blocks = std::vector<MediaPlan::Block>(rows, {.grid_height = 1, .grid_width = 1})};
  }

 protected:
  const Gemma4VisionConfig& config() const { return config_; }

  void project(Workspace& workspace, Matrix tokens, Matrix out) const {
    const Matrix normed = workspace.activations(out.rows, config_.channels);
    norm_->run(tokens, normed);
    projection_->run(normed, out);
  }

 private:
  Gemma4VisionConfig config_;
  int out_channels_;
  std::unique_ptr<Norm> norm_;
  std::unique_ptr<Linear> projection_;
};

class Gemma4Tower final : public Gemma4Encoder {
 public:
  Gemma4Tower(const Loader& body, const Gemma4VisionConfig& config,
              PixelNormalization normalization, int out_channels)
      : Gemma4Encoder(body, config, out_channels),
        positions_(body.backend(),
                   (body / "vision_tower.patch_embedder")
                       .tensor("position_embedding_table", {2, config.table_size, config.channels},
                               {.spread = 0.5f, .row_dimensions = 2})) {
    for (int channel = 0; channel < 3; ++channel) {  // The tower itself takes x to 2x - 1.
      normalization.deviation[channel] /= 2;
      normalization.mean[channel] += normalization.deviation[channel];
    }
    normalization_ = normalization;
    const Loader in = body / "vision_tower";
    const int max_patches = in.limits().encoder_rows * config.patches_per_token();
    patch_embedding_ = in.linear(
        (in / "patch_embedder.input_proj").projection({config.channels, patch_values()}, false),
        max_patches);
    for (int i = 0; i < config.depth; ++i) {
      blocks_.emplace_back(in / "encoder.layers" / i, config, max_patches);
    }
    if (!config.standardized) return;
    bias_.emplace(in.backend(), in.vector("std_bias", config.channels));
    scale_.emplace(in.backend(), in.tensor("std_scale", {config.channels}, {.mean = 1}));
  }

  EncoderPass encode(Workspace& workspace, std::span<const MediaItem* const> items,
                     Matrix out) const override {
    const Workspace::Scope scope(workspace);
    const PatchGrid grid(items, config().merge_size);
    const DeviceGrid device_grid(workspace, grid);
    Residual stream(workspace, grid.patches(), config().channels);
    {
      const Workspace::Scope patches_scope(workspace);
      const Matrix patches = workspace.activations(grid.patches(), patch_values());
      cut_patches(workspace, items, config(), normalization_, patches, /*channels_last=*/true);
      patch_embedding_->run(patches, stream.values());
    }
    std::vector<int32_t> rows;
    for (const Position& at : grid.positions) {
      rows.insert(rows.end(), {at.axis[2], config().table_size + at.axis[1]});
    }
    add_weighted_rows(workspace, positions_.values(), rows, 1, 2, stream.values());
    for (int i = 0; i < config().depth; ++i) {
      blocks_[i].run(workspace, device_grid, stream);
      co_yield (i + 1.0) / config().depth;
    }
    project(workspace, pool(workspace, stream.settled(), out.rows), out);
  }

 private:
  int patch_values() const { return 3 * config().patch_size * config().patch_size; }

  /// Averages each token's patches. The result may exceed float16, so it is float32.
  Matrix pool(Workspace& workspace, Matrix patches, int tokens) const {
    Backend& backend = workspace.backend();
    const Matrix means = zeroed_matrix(workspace, tokens, patches.cols);
    if (bias_) {
      backend.run(
          ScaleRows{.from = bias_->values().repeated_row(tokens), .to = means, .scale = -1});
    }
    std::vector<int32_t> rows(patches.rows);
    std::iota(rows.begin(), rows.end(), 0);
    const int taps = config().patches_per_token();
    const auto weight = static_cast<float>(std::sqrt(patches.cols) / taps);
    add_weighted_rows(workspace, patches, rows, weight, taps, means);
    if (scale_) {
      backend.run(
          GateRows{scale_->values().repeated_row(tokens), means, GateRows::Gate::kIdentity});
    }
    return means;
  }

  PixelNormalization normalization_;
  std::unique_ptr<Linear> patch_embedding_;
  DeviceTable positions_;  // A row for each x, then one for each y.
  std::vector<Gemma4VisionBlock> blocks_;
  std::optional<DeviceTable> bias_;
  std::optional<DeviceTable> scale_;
};

class Gemma4PatchEmbedder final : public Gemma4Encoder {
 public:
  Gemma4PatchEmbedder(const Loader& body, const Gemma4VisionConfig& config,
                      const PixelNormalization& normalization, int out_channels)
      : Gemma4Encoder(body, config, out_channels),
        normalization_(normalization),
        token_values_(3 * config.token_side() * config.token_side()),
        positions_(body.backend(),
                   (body / "vision_embedder")
                       .tensor("pos_embedding", {config.table_size, 2, config.channels},
                               {.spread = 0.5f, .row_dimensions = 2})) {
    const Loader in = body / "vision_embedder";
    const auto layer_norm = [&](const char* name, int channels) {
      return (in / name).norm(Norm::Kind::kLayer, channels, 1e-5f);
    };
    before_dense_ = layer_norm("patch_ln1", token_values_);
    dense_ = in.linear((in / "patch_dense").projection({config.channels, token_values_}, true),
                       in.limits().encoder_rows);
    after_dense_ = layer_norm("patch_ln2", config.channels);
    after_positions_ = layer_norm("pos_norm", config.channels);
  }

  EncoderPass encode(Workspace& workspace, std::span<const MediaItem* const> items,
                     Matrix out) const override {
    const Workspace::Scope scope(workspace);
    project(workspace, embed(workspace, items, out.rows), out);
    co_return;
  }

 private:
  Matrix embed(Workspace& workspace, std::span<const MediaItem* const> items, int tokens) const {
    const Matrix hidden = workspace.activations(tokens, config().channels);
    const Workspace::Scope scope(workspace);
    const Matrix pixels = workspace.matrix(tokens, token_values_, DType::kFloat32);
    const Matrix normed = workspace.activations(tokens, token_values_);
    cut_patches(workspace, items, {.patch_size = config().token_side()}, normalization_, pixels,
                /*channels_last=*/true);
    before_dense_->run(pixels, normed);
    dense_->run(normed, hidden);
    after_dense_->run(hidden, hidden);

    const PatchGrid grid(items, 1);
    std::vector<int32_t> rows;
    for (const Position& at : grid.positions) {
      rows.insert(rows.end(), {2 * at.axis[2], 2 * at.axis[1] + 1});
    }
    const Matrix sums = zeroed_matrix(workspace, tokens, hidden.cols);
    add_weighted_rows(workspace, positions_.values(), rows, 1, 2, sums);
    after_positions_->add_and_run(sums, hidden, hidden);
    return hidden;
  }

  PixelNormalization normalization_;
  int token_values_;
  DeviceTable positions_;  // For each number, its row as an x and then as a y.
  std::unique_ptr<Norm> before_dense_;
  std::unique_ptr<Linear> dense_;
  std::unique_ptr<Norm> after_dense_;
  std::unique_ptr<Norm> after_positions_;
};

}  // namespace

Gemma4VisionConfig::Gemma4VisionConfig(const Config& config, bool is_unified)
    : PatchShape{.patch_size = config.size_up_to("patch_size", 16, 64),
                 .merge_size = config.size_up_to("pooling_kernel_size", 3, 8)},
      unified(is_unified),
      norm_epsilon(static_cast<float>(config.number("rms_norm_eps", 1e-6))) {
  if (unified) {
    channels = config.size("mm_embed_dim", 3840);
    table_size = config.size("mm_posemb_size", 1120);
    config.require("output_proj_dims", std::to_string(channels), "it must equal mm_embed_dim");
    config.require("model_patch_size", std::to_string(token_side()),
                   "it must be patch_size times pooling_kernel_size");
    return;
  }
  channels = config.size("hidden_size", 768);
  table_size = config.size("position_embedding_size", 10'240);
  depth = config.size_up_to("num_hidden_layers", 16, 1024);
  heads = {config.size_up_to("num_attention_heads", 12, 1024),
           config.size("num_key_value_heads", 12), config.size_up_to("head_dim", 64, kMaxHeadSize)};
  if (heads.query % heads.key_value != 0) {
    config.refuse("num_key_value_heads", "it must divide num_attention_heads");
  }
  if (heads.size % 4 != 0) config.refuse("head_dim", "it must be a multiple of 4");
  mlp_width = config.size("intermediate_size", 3072);
  if (read_activation(config, "hidden_activation", "gelu_pytorch_tanh") != Activation::kGeluTanh) {
    config.refuse("hidden_activation", "this tower has only gelu_pytorch_tanh");
  }
  rope_theta = read_axial_theta(config, 100);
  clipped = config.flag("use_clipped_linears", false);
  standardized = config.flag("standardize", false);
}

std::unique_ptr<Encoder> load_gemma4_vision(const Loader& body, const Gemma4VisionConfig& config,
                                            const PixelNormalization& normalization,
                                            int out_channels) {
  if (config.unified) {
    return std::make_unique<Gemma4PatchEmbedder>(body.unsplit(), config, normalization,
                                                 out_channels);
  }
  return std::make_unique<Gemma4Tower>(body.unsplit(), config, normalization, out_channels);
}

}  // namespace foveal
