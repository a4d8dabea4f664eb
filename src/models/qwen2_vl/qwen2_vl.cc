// Qwen2-VL and Qwen2.5-VL: Qwen2's decoder with positions on three axes, and a tower over images of
// any shape. They differ in the tower's blocks, and in how a video's time becomes positions.

#include "models/qwen2_vl/qwen2_vl.h"

#include <utility>

#include "models/common/qwen_processor.h"
#include "models/common/vision_family.h"
#include "models/qwen2/qwen2.h"
#include "models/qwen2_vl/processor.h"
#include "models/qwen2_vl/vision.h"

namespace foveal {
namespace {

DecoderConfig read_qwen2_vl_decoder(const Config& config) {
  const Config text = text_config_of(config);
  text.require("original_max_position_embeddings", "null",
               "transformers may pass it over there; give it in rope_scaling");
  DecoderConfig decoder =
      read_qwen2(text, {.rope_theta = 1e6, .norm_epsilon = 1e-5, .full_layers = 80});
  decoder.vocabulary.tied = decoder.vocabulary.tied || config.flag("tie_word_embeddings", false);
  const Rope rope = with_axes_in_runs(decoder.attention.front().rope, text, {16, 24, 24});
  for (Attention::Config& layer : decoder.attention) layer.rope = rope;
  return decoder;
}

class Qwen2Vl : public VisionFamily {
 public:
  using ReadVision = Qwen2VlVisionConfig (*)(const Config& vision, int decoder_channels);

  Qwen2Vl(const Config& config, std::filesystem::path folder, ReadVision read_vision)
      : VisionFamily(config, std::move(folder), read_qwen2_vl_decoder(config)),
        vision_(read_vision(config.child("vision_config"), decoder_.vocabulary.channels)) {}

  TensorNames tensor_names(bool with_encoder) const override {
    return grid_model_names(with_encoder);
  }

  std::unique_ptr<MediaProcessor> make_media_processor(const ProcessorOptions& options,
                                                       int max_rows) const override {
    return make_qwen2_vl_processor(config_, processor_files(), vision_, options, max_rows);
  }

  std::vector<MediaToken> media_tokens() const override { return qwen_media_tokens(config_); }

  Model load(const Loader& root) const override {
    Model model = decoder_.load(root / "model.language_model", root / "lm_head");
    if (root.limits().encoder_rows > 0) {
      model.encoder = load_qwen2_vl_vision(
          root / "model.visual", vision_,
          read_grid_image_settings(find_image_settings(folder_)).normalization);
    }
    return model;
  }

 private:
  Qwen2VlVisionConfig vision_;
};

}  // namespace

std::unique_ptr<Family> open_qwen2_vl(const Config& config, const std::filesystem::path& folder) {
  return std::make_unique<Qwen2Vl>(config, folder, read_qwen2_vl_vision);
}

std::unique_ptr<Family> open_qwen2_5_vl(const Config& config, const std::filesystem::path& folder) {
  return std::make_unique<Qwen2Vl>(config, folder, read_qwen2_5_vl_vision);
}

}  // namespace foveal
