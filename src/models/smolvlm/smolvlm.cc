// SmolVLM and SmolVLM2 have the Idefics3 architecture: SigLIP, a pixel shuffle, and Llama.

#include "models/smolvlm/smolvlm.h"

#include <utility>

#include "base/error.h"
#include "models/common/vision_family.h"
#include "models/llama/llama.h"
#include "models/smolvlm/processor.h"

namespace foveal {
namespace {

/// Joins each token's square of patches into one row, and projects it.
class SmolVlmConnector : public SiglipProjector {
 public:
  SmolVlmConnector(const Loader& in, const SiglipConfig& tower, int out_channels)
      : patches_per_token_(tower.patches_per_token()),
        projection_(
            in.linear(in.projection({out_channels, patches_per_token_ * tower.channels}, false),
                      in.limits().encoder_rows)) {}

  void run(Workspace& /*workspace*/, Matrix patches, Matrix out) const override {
    projection_->run(patches.joined_rows(patches_per_token_), out);
  }

 private:
  int patches_per_token_;
  std::unique_ptr<Linear> projection_;
};

DecoderConfig read_smolvlm_decoder(const Config& config) {
  const Config text = config.child("text_config");
  if (text.text("model_type", "llama") != "llama") {
    text.refuse("model_type", "foveal has this architecture only with a llama decoder");
  }
  DecoderConfig decoder = read_llama(text);
  decoder.vocabulary.tied = config.flag("tie_word_embeddings", decoder.vocabulary.tied);
  return decoder;
}

SiglipConfig read_smolvlm_tower(const Config& config) {
  SiglipConfig tower(config.child("vision_config"),
                     {.channels = 1152, .heads = 16, .patch_size = 32});
  tower.merge_size = config.size("scale_factor", 2);
  if (tower.patches_per_side() % tower.merge_size != 0) {
    config.refuse("scale_factor", fmt::format("it must divide {}, the patches along a tile's side",
                                              tower.patches_per_side()));
  }
  return tower;
}

class SmolVlm : public VisionFamily {
 public:
  SmolVlm(const Config& config, std::filesystem::path folder)
      : VisionFamily(config, std::move(folder), read_smolvlm_decoder(config)),
        tower_(read_smolvlm_tower(config)),
        image_token_(config.size("image_token_id", 128'257)) {}

  TensorNames tensor_names(bool with_encoder) const override {
    TensorNames names{.aliases = {{"text_model.", "model.text_model."},
                                  {"vision_model.", "model.vision_model."},
                                  {"connector.", "model.connector."}},
                      .skips = {kSkipRopeBuffers}};
    if (!with_encoder) {
      names.skips.push_back({"model.vision_model.", "the vision tower is not loaded"});
      names.skips.push_back({"model.connector.", "the vision tower is not loaded"});
    }
    return names;
  }

  std::unique_ptr<MediaProcessor> make_media_processor(const ProcessorOptions& options,
                                                       int max_rows) const override {
    return make_smolvlm_processor(tower_, image_token_, processor_files(), options, max_rows);
  }

  std::vector<MediaToken> media_tokens() const override {
    return {{"image_token_id", "<image>", image_token_}};
  }

  Model load(const Loader& root) const override {
    Model model = decoder_.load(root / "model.text_model", root / "lm_head");
    if (root.limits().encoder_rows > 0) {
      const int channels = decoder_.vocabulary.channels;
      auto connector = std::make_unique<SmolVlmConnector>(
          root / "model.connector.modality_projection.proj", tower_, channels);
      model.encoder = load_siglip(root / "model.vision_model", tower_,
                                  image_settings().normalization, std::move(connector), channels);
    }
    return model;
  }

 private:
  ImageSettings image_settings() const {
    return read_smolvlm_image_settings(find_image_settings(folder_));
  }

  SiglipConfig tower_;
  TokenId image_token_;
};

}  // namespace

std::unique_ptr<Family> open_smolvlm(const Config& config, const std::filesystem::path& folder) {
  return std::make_unique<SmolVlm>(config, folder);
}

}  // namespace foveal
