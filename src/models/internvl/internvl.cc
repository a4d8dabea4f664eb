// InternVL in transformers' layout, whose hub ids end in -hf: InternViT over square tiles, a pixel
// shuffle and an MLP, then the decoder of another family.

#include "models/internvl/internvl.h"

#include <string>
#include <utility>

#include "models/common/vision_family.h"
#include "models/internvl/processor.h"
#include "models/internvl/vision.h"
#include "models/llama/llama.h"
#include "models/qwen2/qwen2.h"
#include "models/qwen3/qwen3.h"

namespace foveal {
namespace {

DecoderConfig read_internvl_decoder(const Config& text) {
  const std::string type = text.text("model_type", "qwen2");
  if (type == "qwen2") return read_qwen2(text);
  if (type == "qwen3") return read_qwen3(text);
  if (type == "qwen3_moe") return read_qwen3_moe(text);
  if (type == "llama") return read_llama(text);
  text.refuse("model_type", "foveal has InternVL with a qwen2, qwen3, qwen3_moe or llama decoder");
}

class InternVl : public VisionFamily {
 public:
  InternVl(const Config& config, std::filesystem::path folder)
      : VisionFamily(config, std::move(folder), read_internvl_decoder(config.child("text_config"))),
        tower_(config),
        image_token_(config.size("image_token_id", 151'667)) {
    decoder_.vocabulary.tied = config.flag("tie_word_embeddings", decoder_.vocabulary.tied);
  }

  TensorNames tensor_names(bool with_encoder) const override {
    TensorNames names{.aliases = {{"language_model.model.", "model.language_model."},
                                  {"language_model.lm_head.", "lm_head."},
                                  {"language_model.", "model.language_model."},
                                  {"vision_tower.", "model.vision_tower."},
                                  {"multi_modal_projector.", "model.multi_modal_projector."}},
                      .skips = {kSkipRopeBuffers, {".mask_token", "it serves only in training"}}};
    if (!with_encoder) {
      names.skips.push_back({"model.vision_tower.", "the vision tower is not loaded"});
      names.skips.push_back({"model.multi_modal_projector.", "the vision tower is not loaded"});
    }
    return names;
  }

  std::unique_ptr<MediaProcessor> make_media_processor(const ProcessorOptions& options,
                                                       int max_rows) const override {
    return make_internvl_processor(tower_, image_token_, processor_files(), options, max_rows);
  }

  std::vector<MediaToken> media_tokens() const override {
    return {{"image_token_id", "<IMG_CONTEXT>", image_token_}};
  }

  Model load(const Loader& root) const override {
    Model model = decoder_.load(root / "model.language_model", root / "lm_head");
    if (root.limits().encoder_rows > 0) {
      const ImageSettings settings = read_internvl_image_settings(find_image_settings(folder_));
      model.encoder = load_intern_vit(root / "model", tower_, settings.normalization,
                                      decoder_.vocabulary.channels);
    }
    return model;
  }

 private:
  InternVitConfig tower_;
  TokenId image_token_;
};

}  // namespace

std::unique_ptr<Family> open_internvl(const Config& config, const std::filesystem::path& folder) {
  return std::make_unique<InternVl>(config, folder);
}

}  // namespace foveal
