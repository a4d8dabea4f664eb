#include "models/glm4v/vision.h"

#include <optional>
#include <utility>
#include <vector>

#include "layers/mlp.h"
#include "layers/vision_block.h"
#include "models/common/decoder_config.h"

namespace foveal {
namespace {

constexpr GridTowerConfig::Defaults kGlm4vTower{
    .depth = 24, .channels = 1536, .heads = 12, .patch_size = 14};
constexpr GridTowerConfig::Defaults kOcrTower{
    .depth = 24, .channels = 1024, .heads = 16, .patch_size = 14};

std::unique_ptr<Norm> load_glm4v_norm(const Loader& in, const Glm4vVisionConfig& config) {
  return in.norm(Norm::Kind::kRms, config.channels, config.norm_epsilon);
}

VisionBlock<GatedMlp> load_glm4v_block(const Loader& in, const Glm4vVisionConfig& config,
                                       SegmentAttention::Spec spec) {
  const int channels = config.channels;
  const bool is_ocr = config.variant == GlmVariant::kOcr;
  const bool all_biased = is_ocr && config.attention_bias;
  if (is_ocr) {
    const auto head_norm = [&](const char* name) {
      return (in / name).norm_spec(Norm::Kind::kRms, spec.heads.size, config.norm_epsilon);
    };
    spec.query_norm = head_norm("attn.q_norm");
    spec.key_norm = head_norm("attn.k_norm");
  }
  return {load_glm4v_norm(in / "norm1", config),
          VisionAttention(
              in, (in / "attn.qkv").projection({3 * channels, channels}, config.attention_bias),
              spec, (in / "attn.proj").projection({channels, channels}, all_biased)),
          load_glm4v_norm(in / "norm2", config),
          GatedMlp(in / "mlp",
                   {.channels = channels,
                    .width = config.mlp_width,
                    .activation = config.activation,
                    .bias = all_biased},
                   spec.max_tokens)};
}

/// The convolution over each square of patches, as a projection of their joined rows. The kernel is
/// stored by channel and then by patch, and a joined row runs the other way.
Projection load_downsampling(const Loader& in, const Glm4vVisionConfig& config) {
  const Projection stored = in.projection(
      {config.out_channels, config.channels, config.merge_size, config.merge_size}, true);
  const int patches = config.patches_per_token();
  const int64_t inputs = stored.weight.cols();
  std::vector<float> kernel(stored.weight.size());
  std::vector<float> row(inputs);
  for (int output = 0; output < config.out_channels; ++output) {
    stored.weight.row_range(output, 1).read(DType::kFloat32, row.data());
    for (int patch = 0; patch < patches; ++patch) {
      float* to = &kernel[output * inputs + patch * config.channels];
      for (int channel = 0; channel < config.channels; ++channel) {
        to[channel] = row[channel * patches + patch];
      }
    }
  }
  return {Weight(std::move(kernel), config.out_channels, inputs), stored.bias};
}

/// Refines each token after its patches have been joined.
class Glm4vMerger {
 public:
  Glm4vMerger(const Loader& in, const Glm4vVisionConfig& config)
      : projection_(
            in.linear((in / "proj").projection({config.out_channels, config.out_channels}, false),
                      in.limits().encoder_rows)),
        norm_((in / "post_projection_norm").norm(Norm::Kind::kLayer, config.out_channels, 1e-5f)),
        mlp_(in,
             {.channels = config.out_channels,
              .width = config.merger_width,
              .activation = config.activation},
             in.limits().encoder_rows) {}

  void forward(Workspace& workspace, Matrix tokens, Matrix out) const {
    const Workspace::Scope scope(workspace);
    const Matrix projected = workspace.activations(tokens.rows, tokens.cols);
    projection_->run(tokens, projected);
    norm_->run(projected, projected);
    workspace.backend().run(
        GateRows{.gates = projected, .to = projected, .gate = GateRows::Gate::kNormalDistribution});
    mlp_.run(workspace, projected, out);
  }

 private:
  std::unique_ptr<Linear> projection_;
  std::unique_ptr<Norm> norm_;
  GatedMlp mlp_;
};

class Glm4vTower : public Encoder {
 public:
  Glm4vTower(const Loader& in, const Glm4vVisionConfig& config,
             const PixelNormalization& normalization)
      : config_(config),
        patch_embedding_(in / "patch_embed.proj", config, config.channels, normalization),
        last_norm_(load_glm4v_norm(in / "post_layernorm", config)),
        downsampling_(
            in.linear(load_downsampling(in / "downsample", config), in.limits().encoder_rows)),
        merger_(in / "merger", config) {
    if (config.variant == GlmVariant::k4v) {
      first_norm_ = load_glm4v_norm(in / "post_conv_layernorm", config);
      positions_.emplace(in / "embeddings.position_embedding", config.table_side, config.channels,
                         bicubic_taps);
    }
    const SegmentAttention::Spec attention = config.attention_spec(in.limits());
    for (int i = 0; i < config.depth; ++i) {
      blocks_.push_back(load_glm4v_block(in / "blocks" / i, config, attention));
    }
  }

  int row_width() const override { return config_.out_channels; }
  MediaPlan plan_of_size(int rows) const override { return config_.plan_of_size(rows); }

  EncoderPass encode(Workspace& workspace, std::span<const MediaItem* const> items,
                     Matrix out) const override {
    const Workspace::Scope scope(workspace);
    const PatchGrid grid(items, config_.merge_size);
    const DeviceGrid device_grid(workspace, grid);
    Residual stream(workspace, grid.patches(), config_.channels);
    patch_embedding_.run(workspace, items, stream.values());
    if (positions_) {
      workspace.backend().run(CopyRows{
          .from = stream.normed(*first_norm_), .to = stream.values(), .count = grid.patches()});
      positions_->add_to(workspace, grid, stream.values());
    }

    for (int i = 0; i < config_.depth; ++i) {
      blocks_[i].forward(workspace, device_grid, stream);
      co_yield (i + 1.0) / config_.depth;
    }

    const Matrix squares = stream.normed(*last_norm_).joined_rows(config_.patches_per_token());
    const Matrix tokens = workspace.activations(squares.rows, config_.out_channels);
    downsampling_->run(squares, tokens);
    merger_.forward(workspace, tokens, out);
  }

 private:
  Glm4vVisionConfig config_;
  PatchEmbedding patch_embedding_;
  std::unique_ptr<Norm> first_norm_;
  std::optional<PositionTable> positions_;
  std::vector<VisionBlock<GatedMlp>> blocks_;
  std::unique_ptr<Norm> last_norm_;
  std::unique_ptr<Linear> downsampling_;
  Glm4vMerger merger_;
};

}  // namespace

Glm4vVisionConfig::Glm4vVisionConfig(const Config& config, int decoder_channels, GlmVariant variant)
    : GridTowerConfig(config, variant == GlmVariant::kOcr ? kOcrTower : kGlm4vTower,
                      decoder_channels),
      variant(variant),
      mlp_width(variant == GlmVariant::kOcr ? config.size("intermediate_size", 4096)
                                            : out_channels),
      merger_width(variant == GlmVariant::kOcr ? 3 * out_channels
                                               : config.size("intermediate_size", 13'696)),
      activation(read_activation(config, "hidden_act", "silu")),
      norm_epsilon(static_cast<float>(config.number("rms_norm_eps", 1e-5))),
      attention_bias(config.flag("attention_bias", variant == GlmVariant::kOcr)),
      table_side(config.size("image_size", 336) / patch_size) {
  if (table_side < 1 || table_side > 256) {
    config.refuse("image_size", "it must be from 1 to 256 times patch_size");
  }
}

std::unique_ptr<Encoder> load_glm4v_vision(const Loader& in, const Glm4vVisionConfig& config,
                                           const PixelNormalization& normalization) {
  return std::make_unique<Glm4vTower>(in.unsplit(), config, normalization);
}

}  // namespace foveal
