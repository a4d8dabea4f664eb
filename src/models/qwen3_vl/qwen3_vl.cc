#include "models/qwen3_vl/qwen3_vl.h"

#include <utility>

#include "layers/rope.h"
#include "models/common/qwen_processor.h"
#include "models/common/vision_family.h"
#include "models/qwen3/qwen3.h"
#include "models/qwen3_vl/processor.h"
#include "models/qwen3_vl/vision.h"

namespace foveal {
namespace {

/// Qwen3's decoder, with positions on three axes.
DecoderConfig read_qwen3_vl_decoder(const Config& text, std::optional<int> default_head_size) {
  DecoderConfig decoder = read_qwen3_decoder(
      text, {.head_size = default_head_size, .rope_theta = 500'000, .context_length = 128'000});
  const Rope rope = with_three_axes(decoder.attention.front().rope, text, {24, 20, 20});
  for (Attention::Config& layer : decoder.attention) layer.rope = rope;
  return decoder;
}

class QwenVisionFamily : public VisionFamily {
 public:
  QwenVisionFamily(const Config& config, std::filesystem::path folder, DecoderConfig decoder,
                   const QwenVisionVariant& variant)
      : VisionFamily(config, std::move(folder), std::move(decoder)),
        vision_(config.child("vision_config"), decoder_.vocabulary.channels, variant.deepstack),
        skips_(variant.skips),
        mtp_layers_(variant.mtp_layers),
        text_only_(variant.text_only) {
    decoder_.vocabulary.tied = config.flag("tie_word_embeddings", decoder_.vocabulary.tied);
  }

  TensorNames tensor_names(bool with_encoder) const override {
    TensorNames names = grid_model_names(with_encoder);
    names.skips.insert(names.skips.end(), skips_.begin(), skips_.end());
    return names;
  }

  std::unique_ptr<MediaProcessor> make_media_processor(const ProcessorOptions& options,
                                                       int max_rows) const override {
    if (text_only_) return nullptr;
    return make_qwen3_vl_processor(config_, processor_files(), vision_, options, max_rows);
  }

  std::vector<MediaToken> media_tokens() const override { return qwen_media_tokens(config_); }

  std::optional<int> mtp_layers() const override { return mtp_layers_; }

  Model load(const Loader& root) const override {
    Model model = decoder_.load(root / "model.language_model", root / "lm_head");
    if (root.limits().encoder_rows > 0) {
      model.encoder = load_qwen3_vl_vision(
          root / "model.visual", vision_,
          read_grid_image_settings(find_image_settings(folder_)).normalization);
    }
    if (root.limits().drafter) model.drafter = decoder_.load_mtp(root / "mtp");
    return model;
  }

 private:
  Qwen3VlVisionConfig vision_;
  std::vector<TensorNames::Skip> skips_;
  std::optional<int> mtp_layers_;
  bool text_only_;
};

}  // namespace

Rope with_three_axes(Rope rope, const Config& text, std::vector<int> default_sections) {
  const std::vector<int> sections =
      read_mrope_sections(text, std::move(default_sections), /*interleaved=*/true);
  interleave_axes(rope, std::span(sections).first<3>());
  return rope;
}

std::unique_ptr<Family> make_qwen_vision_family(const Config& config,
                                                const std::filesystem::path& folder,
                                                DecoderConfig decoder,
                                                const QwenVisionVariant& variant) {
  return std::make_unique<QwenVisionFamily>(config, folder, std::move(decoder), variant);
}

std::unique_ptr<Family> open_qwen3_vl(const Config& config, const std::filesystem::path& folder) {
  return make_qwen_vision_family(config, folder,
                                 read_qwen3_vl_decoder(config.child("text_config"), 128));
}

std::unique_ptr<Family> open_qwen3_vl_moe(const Config& config,
                                          const std::filesystem::path& folder) {
  const Config text = config.child("text_config");
  DecoderConfig decoder = read_qwen3_vl_decoder(text, {});
  require_renormalized_experts(text);
  read_sparse_layers(text, /*renormalize=*/true, decoder);
  return make_qwen_vision_family(config, folder, std::move(decoder));
}

}  // namespace foveal
