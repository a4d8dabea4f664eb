#include "models/gemma3/gemma3.h"

#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "base/error.h"
#include "models/gemma3/decoder.h"
#include "models/gemma3/processor.h"

namespace foveal {
namespace {

/// Averages each token's square of patches, normalizes the mean, and projects it.
class Gemma3Projector : public SiglipProjector {
 public:
  Gemma3Projector(const Loader& in, const SiglipConfig& tower, int out_channels)
      : patches_per_token_(tower.patches_per_token()),
        norm_((in / "mm_soft_emb_norm")
                  .norm(Norm::Kind::kRms, tower.channels, tower.norm_epsilon, /*offset=*/1)),
        projection_(in.linear(
            {(in / "mm_input_projection").weight({tower.channels, out_channels}).transposed()},
            in.limits().encoder_rows)) {}

  void run(Workspace& workspace, Matrix patches, Matrix out) const override {
    const Workspace::Scope scope(workspace);
    std::vector<int32_t> rows(patches.rows);
    std::iota(rows.begin(), rows.end(), 0);
    const std::vector<float> weights(patches.rows, 1.0f / patches_per_token_);
    const Matrix means = workspace.matrix(out.rows, patches.cols, DType::kFloat32);
    const Matrix normed = workspace.activations(out.rows, patches.cols);
    workspace.backend().fill(means.data, 0, sizeof(float) * means.rows * means.stride);
    workspace.backend().run(BlendRows{.from = patches,
                                      .rows = workspace.upload<int32_t>(rows).device,
                                      .weights = workspace.upload<float>(weights).device,
                                      .taps = patches_per_token_,
                                      .to = means});
    norm_->run(means, normed);
    projection_->run(normed, out);
  }

 private:
  int patches_per_token_;
  std::unique_ptr<Norm> norm_;
  std::unique_ptr<Linear> projection_;
};

Gemma3ImageConfig read_gemma3_images(const Config& config) {
  SiglipConfig tower(config.child("vision_config"),
                     {.channels = 768, .heads = 12, .patch_size = 16});
  const int tokens = config.size("mm_tokens_per_image", 256);
  const int side = static_cast<int>(std::sqrt(tokens));
  if (side * side != tokens || tower.patches_per_side() % side != 0) {
    config.refuse("mm_tokens_per_image",
                  fmt::format("it must be the square of a divisor of {}, the patches along a side",
                              tower.patches_per_side()));
  }
  tower.merge_size = tower.patches_per_side() / side;
  return {.tower = tower,
          .start_token = config.size("boi_token_id", config.size("boi_token_index", 255'999)),
          .placeholder = config.size("image_token_id", config.size("image_token_index", 262'144))};
}

class Gemma3 : public Family {
 public:
  Gemma3(const Config& config, std::filesystem::path folder)
      : config_(config),
        folder_(std::move(folder)),
        decoder_(
            read_gemma3_decoder(config.has("text_config") ? config.child("text_config") : config)) {
    decoder_.vocabulary.tied = config.flag("tie_word_embeddings", decoder_.vocabulary.tied);
    if (config.has("vision_config")) images_ = read_gemma3_images(config);
  }

  int vocabulary_size() const override { return decoder_.vocabulary.size; }
  int context_length() const override { return decoder_.context_length; }

  /// Each version of transformers has saved these under other prefixes.
  TensorNames tensor_names(bool with_encoder) const override {
    constexpr const char* kProjection = "multi_modal_projector.mm_input_projection.weight";
    TensorNames names{
        .aliases = {{"language_model.model.", "model."},
                    {"language_model.lm_head.", "lm_head."},
                    {"language_model.", "model."},
                    {"model.language_model.model.", "model."},
                    {"model.language_model.", "model."},
                    {"embed_tokens.", "model.embed_tokens."},
                    {"layers.", "model.layers."},
                    {"norm.", "model.norm."},
                    {"model.vision_tower.vision_model.", "vision_tower."},
                    {"model.vision_tower.", "vision_tower."},
                    {"vision_tower.vision_model.", "vision_tower."},
                    {"vision_model.", "vision_tower."},
                    {"multi_modal_projector.mm_input_projection_weight", kProjection},
                    {"model.multi_modal_projector.mm_input_projection_weight", kProjection},
                    {"model.multi_modal_projector.", "multi_modal_projector."}},
        .skips = {kSkipRopeBuffers,
                  {"vision_tower.head.", "Gemma does not use SigLIP's pooling head"}}};
    if (!with_encoder) {
      names.skips.push_back({"vision_tower.", "the vision tower is not loaded"});
      names.skips.push_back({"multi_modal_projector.", "the vision tower is not loaded"});
    }
    return names;
  }

  std::unique_ptr<MediaProcessor> make_media_processor(const ProcessorOptions& options,
                                                       int max_rows) const override {
    if (!images_) return nullptr;
    return make_gemma3_processor(*images_, ProcessorFiles(config_, folder_), options, max_rows);
  }

  std::vector<MediaToken> media_tokens() const override {
    if (!images_) return {};
    return {{"boi_token_index", "<start_of_image>", images_->start_token},
            {"image_token_index", "<image_soft_token>", images_->placeholder}};
  }

  Model load(const Loader& root) const override {
    Model model = load_gemma3_decoder(decoder_, root / "model", root / "lm_head");
    if (images_ && root.limits().encoder_rows > 0) {
      const int channels = decoder_.vocabulary.channels;
      model.encoder =
          load_siglip(root / "vision_tower", images_->tower, image_settings().normalization,
                      std::make_unique<Gemma3Projector>(root / "multi_modal_projector",
                                                        images_->tower, channels),
                      channels);
    }
    return model;
  }

 private:
  ImageSettings image_settings() const {
    return read_gemma3_image_settings(find_image_settings(folder_));
  }

  Config config_;
  std::filesystem::path folder_;
  DecoderConfig decoder_;
  std::optional<Gemma3ImageConfig> images_;
};

}  // namespace

std::unique_ptr<Family> open_gemma3(const Config& config, const std::filesystem::path& folder) {
  return std::make_unique<Gemma3>(config, folder);
}

}  // namespace foveal
