#include "models/common/siglip.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "layers/mlp.h"
#include "layers/vision_block.h"
#include "media/image/crop.h"
#include "models/common/decoder_config.h"

namespace foveal {
namespace {

std::unique_ptr<Norm> load_siglip_norm(const Loader& in, const SiglipConfig& config) {
  return in.norm(Norm::Kind::kLayer, config.channels, config.norm_epsilon);
}

VisionAttention load_siglip_attention(const Loader& in, const SiglipConfig& config,
                                      int max_patches) {
  const auto square = [&](const char* name) {
    return (in / name).projection({config.channels, config.channels}, true);
  };
  const int head_size = config.channels / config.heads;
  return {in,
          Projection::fused({square("q_proj"), square("k_proj"), square("v_proj")}),
          {.heads = {config.heads, config.heads, head_size},
           .scale = 1 / std::sqrt(static_cast<float>(head_size)),
           .max_tokens = max_patches},
          square("out_proj")};
}

VisionBlock<Mlp> load_siglip_block(const Loader& in, const SiglipConfig& config, int max_patches) {
  return {load_siglip_norm(in / "layer_norm1", config),
          load_siglip_attention(in / "self_attn", config, max_patches),
          load_siglip_norm(in / "layer_norm2", config),
          Mlp(in, (in / "mlp.fc1").projection({config.mlp_width, config.channels}, true),
              config.activation,
              (in / "mlp.fc2").projection({config.channels, config.mlp_width}, true), max_patches)};
}

/// A GPU's SMs are evenly busy only with many thousands of patches.
int count_frames_at_once(const Backend::Traits& traits, int patches_per_frame) {
  constexpr int kLeastFrames = 4;
  constexpr int kMostFrames = 18;  // The tiles of a page, and its overview.
  constexpr int kGpuPatches = kMostFrames * 1024;
  if (!traits.uses_graphs) return kLeastFrames;
  return std::clamp(kGpuPatches / patches_per_frame, kLeastFrames, kMostFrames);
}

class SiglipTower : public FrameTower {
 public:
  SiglipTower(const Loader& in, const SiglipConfig& config, const PixelNormalization& normalization,
              std::unique_ptr<SiglipProjector> projector, int out_channels)
      : FrameTower(in / "embeddings.patch_embedding", config, normalization, out_channels),
        position_table_(
            in.backend(),
            (in / "embeddings.position_embedding").weight({patches_per_frame(), config.channels})),
        last_norm_(load_siglip_norm(in / "post_layernorm", config)),
        projector_(std::move(projector)) {
    const int max_patches = frames_at_once_ * patches_per_frame();
    for (int i = 0; i < config.depth; ++i) {
      layers_.push_back(load_siglip_block(in / "encoder.layers" / i, config, max_patches));
    }
  }

 private:
  EncoderPass encode_frames(Workspace& workspace, std::span<const Frame> frames,
                            Matrix out) const override {
    const Workspace::Scope scope(workspace);
    const PatchGrid grid = patch_grid(static_cast<int>(frames.size()));
    const DeviceGrid device_grid(workspace, grid);
    Residual stream(workspace, grid.patches(), config_.channels);
    embed_patches(workspace, frames, stream.values());
    add_positions(workspace, grid, stream.values());
    for (int i = 0; i < config_.depth; ++i) {
      layers_[i].forward(workspace, device_grid, stream);
      co_yield (i + 1.0) / config_.depth;
    }
    projector_->run(workspace, stream.normed(*last_norm_), out);
  }

  void add_positions(Workspace& workspace, const PatchGrid& grid, Matrix stream) const {
    const Workspace::Scope scope(workspace);
    const std::vector<int32_t> rows = places_in_frames(grid);
    workspace.backend().run(CopyRows{.from = position_table_.values(),
                                     .from_rows = workspace.upload<int32_t>(rows).device,
                                     .to = stream,
                                     .count = stream.rows,
                                     .add = true});
  }

  DeviceTable position_table_;
  std::vector<VisionBlock<Mlp>> layers_;
  std::unique_ptr<Norm> last_norm_;
  std::unique_ptr<SiglipProjector> projector_;
};

}  // namespace

SiglipConfig::SiglipConfig(const Config& config, const Defaults& defaults)
    : depth(config.size("num_hidden_layers", 12)),
      channels(config.size("hidden_size", defaults.channels)),
      heads(config.size("num_attention_heads", defaults.heads)),
      mlp_width(config.size("intermediate_size", 3072)),
      activation(read_activation(config, "hidden_act", "gelu_pytorch_tanh")),
      norm_epsilon(static_cast<float>(config.number("layer_norm_eps", 1e-6))),
      patch_size(config.size("patch_size", defaults.patch_size)),
      image_side(config.size("image_size", 224)) {
  config.require("num_channels", "3", "images are RGB");
  constexpr int kMostPatchesPerSide = 256;
  const auto require_within = [&](const char* key, int value, int least, int most) {
    if (value < least || value > most) {
      config.refuse(key, fmt::format("it must be from {} to {}", least, most));
    }
  };
  require_within("num_hidden_layers", depth, 1, 1024);
  require_within("hidden_size", channels, 1, 1 << 14);
  require_within("patch_size", patch_size, 1, 64);
  require_within("image_size", image_side, patch_size, kMostPatchesPerSide * patch_size);
  if (channels % heads != 0 || channels / heads > kMaxHeadSize) {
    config.refuse("num_attention_heads",
                  fmt::format("it must cut hidden_size into heads of at most {}", kMaxHeadSize));
  }
}

ImageSize SiglipConfig::frame_size() const {
  const int side = patches_per_side() * patch_size;
  return {side, side};
}

MediaPlan::Block SiglipConfig::frame_block(std::string text_before) const {
  const int side = patches_per_side() / merge_size;
  return {.text_before = std::move(text_before), .grid_height = side, .grid_width = side};
}

void SiglipConfig::append_frame(Image image, Resampling resampling,
                                std::vector<uint8_t>& pixels) const {
  const Image frame =
      crop(resize(std::move(image), {image_side, image_side}, resampling), 0, 0, frame_size());
  pixels.insert(pixels.end(), frame.pixels.begin(), frame.pixels.end());
}

Image SiglipConfig::append_tiles(Image image, int cols, int rows, Resampling resampling,
                                 std::vector<uint8_t>& pixels) const {
  const int side = image_side;
  Image whole = resize(std::move(image), {cols * side, rows * side}, resampling);
  for (int row = 0; row < rows; ++row) {
    for (int col = 0; col < cols; ++col) {
      append_frame(crop(whole, col * side, row * side, {side, side}), resampling, pixels);
    }
  }
  return whole;
}

FrameTower::FrameTower(const Loader& convolution, const SiglipConfig& config,
                       const PixelNormalization& normalization, int out_channels)
    : config_(config),
      frames_at_once_(count_frames_at_once(convolution.backend().traits(), patches_per_frame())),
      normalization_(normalization),
      out_channels_(out_channels) {
  const Shape kernel{config.channels, 3, config.patch_size, config.patch_size};
  patch_embedding_ = convolution.linear(convolution.projection(kernel, true),
                                        frames_at_once_ * patches_per_frame());
}

MediaPlan FrameTower::plan_of_size(int rows) const {
  const int frames = (rows + config_.tokens_per_frame() - 1) / config_.tokens_per_frame();
  return {.frames = frames,
          .size = config_.frame_size(),
          .blocks = std::vector<MediaPlan::Block>(frames, config_.frame_block())};
}

EncoderPass FrameTower::encode(Workspace& workspace, std::span<const MediaItem* const> items,
                               Matrix out) const {
  std::vector<Frame> frames;
  for (const MediaItem* item : items) {
    for (int i = 0; i < item->plan.frames; ++i) {
      frames.push_back(
          item->pixels.empty() ? Frame() : Frame(&item->pixels[i * frame_bytes()], frame_bytes()));
    }
  }
  const int total = static_cast<int>(frames.size());
  const int tokens = config_.tokens_per_frame();
  for (int first = 0; first < total; first += frames_at_once_) {
    const int count = std::min(frames_at_once_, total - first);
    EncoderPass pass = encode_frames(workspace, std::span(frames).subspan(first, count),
                                     out.row_range(first * tokens, count * tokens));
    for (int i = 0; i < config_.depth; ++i) {
      const double share = (i + 1.0) / config_.depth;
      pass.run_until(share);
      co_yield (first + count * share) / total;
    }
    pass.finish();
  }
}

void FrameTower::embed_patches(Workspace& workspace, std::span<const Frame> frames,
                               Matrix out) const {
  const Workspace::Scope scope(workspace);
  const Matrix patches = workspace.activations(out.rows, patch_values());
  int first = 0;
  for (const Frame frame : frames) {
    workspace.backend().run(CutPatches{.pixels = workspace.upload(frame, frame_bytes()).device,
                                       .height = config_.frame_size().height,
                                       .width = config_.frame_size().width,
                                       .patch_size = config_.patch_size,
                                       .merge_size = config_.merge_size,
                                       .mean = normalization_.mean,
                                       .deviation = normalization_.deviation,
                                       .to = patches.row_range(first, patches_per_frame())});
    first += patches_per_frame();
  }
  patch_embedding_->run(patches, out);
}

PatchGrid FrameTower::patch_grid(int frames) const {
  const MediaItem together{.plan = plan_of_size(frames * config_.tokens_per_frame())};
  const MediaItem* const items[] = {&together};
  return {items, config_.merge_size};
}

std::vector<int32_t> FrameTower::places_in_frames(const PatchGrid& grid) const {
  std::vector<int32_t> places;
  places.reserve(grid.positions.size());
  for (const Position& position : grid.positions) {
    places.push_back(position.axis[1] * config_.patches_per_side() + position.axis[2]);
  }
  return places;
}

std::unique_ptr<Encoder> load_siglip(const Loader& in, const SiglipConfig& config,
                                     const PixelNormalization& normalization,
                                     std::unique_ptr<SiglipProjector> projector, int out_channels) {
  return std::make_unique<SiglipTower>(in.unsplit(), config, normalization, std::move(projector),
                                       out_channels);
}

}  // namespace foveal
