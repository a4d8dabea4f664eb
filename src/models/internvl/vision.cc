#include "models/internvl/vision.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "layers/mlp.h"
#include "layers/vision_block.h"
#include "models/common/decoder_config.h"
#include "ops/derived_weights.h"

namespace foveal {
namespace {

/// `vision_config` as SiglipConfig reads it: over InternViT's defaults, with one number for a side.
Config as_siglip_config(const Config& vision) {
  Json content = {{"num_hidden_layers", 24},
                  {"intermediate_size", 4096},
                  {"hidden_act", "gelu"},
                  {"image_size", 448}};
  content.merge_patch(vision.content());
  for (const char* key : {"image_size", "patch_size"}) {
    const std::vector<int> sides = vision.integers(key);
    if (sides.empty()) continue;
    if (sides.size() > 2 || sides.front() != sides.back()) vision.refuse(key, "it must be square");
    content[key] = sides.front();
  }
  return vision.with_content(std::move(content));
}

/// `projection` with each output times its entry of `scales`.
Projection with_layer_scale(const Projection& projection, const Weight& scales) {
  const auto scaled = [factors = scales.to_floats(DType::kFloat32)](const Weight& weight) {
    const auto read = [factors, plain = dequantized(weight)](const WeightRegion& region,
                                                             float* to) {
      read_region(plain, region, to);
      for (int64_t row = region.row; row < region.row + region.rows; ++row) {
        for (int64_t col = 0; col < region.cols; ++col) *to++ *= factors[row];
      }
    };
    return Weight::computed(read, weight.rows(), weight.cols());
  };
  return {scaled(projection.weight), scaled(projection.bias)};
}

VisionBlock<Mlp> load_intern_block(const Loader& in, const InternVitConfig& config, int max_rows) {
  const int channels = config.channels;
  const auto norm = [&](const char* name) {
    return (in / name).norm(config.norm_kind, channels, config.norm_epsilon);
  };
  const auto input = [&](const char* name) {
    return (in / "attention" / name).projection({channels, channels}, config.attention_bias);
  };
  const auto output = [&](const char* name, int inputs, const char* scale) {
    return with_layer_scale((in / name).projection({channels, inputs}, true),
                            in.vector(scale, channels));
  };
  const int head_size = channels / config.heads;
  VisionAttention attention(in,
                            Projection::fused({input("q_proj"), input("k_proj"), input("v_proj")}),
                            {.heads = {config.heads, config.heads, head_size},
                             .scale = 1 / std::sqrt(static_cast<float>(head_size)),
                             .max_tokens = max_rows},
                            output("attention.projection_layer", channels, "lambda_1"));
  if (config.normalizes_queries_and_keys) {
    attention.normalize_across_heads(
        (in / "attention.q_norm").norm(Norm::Kind::kRms, channels, 1e-6f),
        (in / "attention.k_norm").norm(Norm::Kind::kRms, channels, 1e-6f));
  }
  return {norm("layernorm_before"), std::move(attention), norm("layernorm_after"),
          Mlp(in, (in / "mlp.fc1").projection({config.mlp_width, channels}, true),
              config.activation, output("mlp.fc2", config.mlp_width, "lambda_2"), max_rows)};
}

constexpr TensorStore::Use kInternTable{.spread = 0.02f, .row_dimensions = 2};

class InternVit : public FrameTower {
 public:
  InternVit(const Loader& tower, const Loader& projector, const InternVitConfig& config,
            const PixelNormalization& normalization, int out_channels)
      : FrameTower(tower / "embeddings.patch_embeddings.projection", config, normalization,
                   out_channels),
        class_token_(tower.backend(),
                     tower.tensor("embeddings.cls_token", {1, 1, config.channels}, kInternTable)),
        positions_(tower.backend(),
                   tower.tensor("embeddings.position_embeddings",
                                {1, 1 + patches_per_frame(), config.channels}, kInternTable)),
        joined_norm_((projector / "layer_norm").norm(Norm::Kind::kLayer, joined_channels(), 1e-5f)),
        projector_(projector,
                   (projector / "linear_1").projection({out_channels, joined_channels()}, true),
                   config.projector_activation,
                   (projector / "linear_2").projection({out_channels, out_channels}, true),
                   frames_at_once_ * config.tokens_per_frame()) {
    const int max_rows = frames_at_once_ * (1 + patches_per_frame());
    for (int i = 0; i < config.depth; ++i) {
      blocks_.push_back(load_intern_block(tower / "encoder.layer" / i, config, max_rows));
    }
  }

 private:
  int joined_channels() const { return config_.channels * config_.patches_per_token(); }

  /// In the stream, each frame is its class token and then its patches.
  EncoderPass encode_frames(Workspace& workspace, std::span<const Frame> frames,
                            Matrix out) const override {
    const Workspace::Scope scope(workspace);
    const int count = static_cast<int>(frames.size());
    PatchGrid grid = patch_grid(count);
    std::vector<int32_t> patch_rows;
    std::vector<int32_t> table_rows;
    for (const int32_t place : places_in_frames(grid)) {
      if (patch_rows.size() % patches_per_frame() == 0) table_rows.push_back(0);
      patch_rows.push_back(static_cast<int32_t>(table_rows.size()));
      table_rows.push_back(1 + place);
    }
    for (int i = 0; i <= count; ++i) grid.starts[i] += i;
    grid.positions.clear();  // There is no rope.
    const DeviceGrid device_grid(workspace, grid);
    Residual stream(workspace, grid.patches(), config_.channels);
    {
      const Workspace::Scope embedding_scope(workspace);
      const auto upload = [&](const std::vector<int32_t>& rows) {
        return workspace.upload<int32_t>(rows).device;
      };
      const auto add = [&](Matrix from, const int32_t* from_rows, const int32_t* to_rows,
                           int rows) {
        workspace.backend().run(CopyRows{from, from_rows, stream.values(), to_rows, rows, true});
      };
      workspace.backend().run(CopyRows{.from = positions_.values(),
                                       .from_rows = upload(table_rows),
                                       .to = stream.values(),
                                       .count = grid.patches()});
      const std::vector<int32_t> only_row(count, 0);
      add(class_token_.values(), upload(only_row), device_grid.starts.device, count);
      const Matrix patches =
          workspace.matrix(count * patches_per_frame(), config_.channels, DType::kFloat32);
      embed_patches(workspace, frames, patches);
      add(patches, nullptr, upload(patch_rows), patches.rows);
    }
    for (int i = 0; i < config_.depth; ++i) {
      blocks_[i].forward(workspace, device_grid, stream);
      co_yield (i + 1.0) / config_.depth;
    }
    stream.want_only(patch_rows);
    stream.drop_unwanted(workspace);
    projector_.run(workspace, stream.normed(*joined_norm_, config_.patches_per_token()), out);
  }

  DeviceTable class_token_;
  DeviceTable positions_;
  std::vector<VisionBlock<Mlp>> blocks_;
  std::unique_ptr<Norm> joined_norm_;
  Mlp projector_;
};

}  // namespace

InternVitConfig::InternVitConfig(const Config& config)
    : SiglipConfig(as_siglip_config(config.child("vision_config")),
                   {.channels = 1024, .heads = 16, .patch_size = 14}),
      projector_activation(read_activation(config, "projector_hidden_act", "gelu")) {
  const Config vision = config.child("vision_config");
  const std::string norm = vision.text("norm_type", "layer_norm");
  if (norm != "layer_norm" && norm != "rms_norm") {
    vision.refuse("norm_type", "foveal has layer_norm and rms_norm");
  }
  norm_kind = norm == "rms_norm" ? Norm::Kind::kRms : Norm::Kind::kLayer;
  attention_bias = vision.flag("attention_bias", false);
  normalizes_queries_and_keys = vision.flag("use_qk_norm", false);
  vision.require("use_absolute_position_embeddings", "true", "foveal always adds them");
  vision.require("use_mean_pooling", "true", "foveal has no norm after the last block");
  config.require("vision_feature_layer", "-1", "foveal reads the last block");
  config.require("vision_feature_select_strategy", R"("default")", "foveal drops the class token");

  const double side = 1 / config.number("downsample_ratio", 0.5);
  if (!(side >= 1) || side != std::floor(side) || std::fmod(patches_per_side(), side) != 0) {
    config.refuse("downsample_ratio", "its inverse must divide the patches along a tile's side");
  }
  merge_size = static_cast<int>(side);
}

std::unique_ptr<Encoder> load_intern_vit(const Loader& in, const InternVitConfig& config,
                                         const PixelNormalization& normalization,
                                         int out_channels) {
  const Loader whole = in.unsplit();
  return std::make_unique<InternVit>(whole / "vision_tower", whole / "multi_modal_projector",
                                     config, normalization, out_channels);
}

}  // namespace foveal
