// GLM-4.1V, and GLM-OCR, which has no biases in its decoder, a plainer tower and an MTP head.

#include "models/glm4v/glm4v.h"

#include <utility>

#include "base/error.h"
#include "models/common/grid_processor.h"
#include "models/common/vision_family.h"
#include "models/glm4v/processor.h"
#include "models/glm4v/vision.h"

namespace foveal {
namespace {

/// GLM's rope turns adjacent channels in the first part of a head.
DecoderConfig read_glm4v_decoder(const Config& config, GlmVariant variant) {
  const bool is_ocr = variant == GlmVariant::kOcr;
  const Config text = text_config_of(config);
  DecoderConfig decoder(text, {.context_length = is_ocr ? 131'072 : 32'768, .rotated_share = 1});
  decoder.vocabulary.tied = decoder.vocabulary.tied || config.flag("tie_word_embeddings", false);
  decoder.norm_epsilon = static_cast<float>(text.number("rms_norm_eps", 1e-5));
  decoder.mlp.fused = true;

  Rope rope = with_axes_in_runs(decoder.attention.front().rope, text, {8, 12, 12});
  rope.pairing = Rope::Pairing::kAdjacent;
  for (Attention::Config& layer : decoder.attention) {
    layer.rope = rope;
    layer.input_bias = !is_ocr;  // Whatever `attention_bias` says.
    layer.output_bias = false;
  }
  return decoder;
}

DecoderLayer::Parts load_glm4v_parts(const DecoderConfig& decoder, const Loader& in, int index) {
  DecoderLayer::Parts parts = load_usual_parts(decoder, in, index);
  parts.after_mixer = decoder.load_norm(in / "post_self_attn_layernorm");
  parts.after_feed_forward = decoder.load_norm(in / "post_mlp_layernorm");
  return parts;
}

/// GLM stores its MTP head as one more layer. This gives it the names that `load_mtp` reads.
void add_mtp_names(size_t layer, TensorNames& names) {
  constexpr std::pair<const char*, const char*> kParts[] = {
      {"eh_proj.", "mtp.fc."},
      {"enorm.", "mtp.pre_fc_norm_embedding."},
      {"hnorm.", "mtp.pre_fc_norm_hidden."},
      {"shared_head.norm.", "mtp.norm."},
      {"shared_head.head.", "mtp.shared.head."},
      {"embed_tokens.", "mtp.shared.embed_tokens."},
      {"", "mtp.layers.0."}};
  std::vector<TensorNames::Alias> own;
  for (const char* body : {"model.language_model", "language_model.model", "model"}) {
    for (const auto& [stored, canonical] : kParts) {
      own.push_back({fmt::format("{}.layers.{}.{}", body, layer, stored), canonical});
    }
  }
  names.aliases.insert(names.aliases.begin(), own.begin(), own.end());
  names.skips.push_back({"mtp.shared.", "drafts use the model's own embedding and head"});
  names.skips.push_back({"mtp.", "the layer that drafts further tokens is not used"});
}

class Glm4v : public VisionFamily {
 public:
  Glm4v(const Config& config, std::filesystem::path folder, GlmVariant variant)
      : VisionFamily(config, std::move(folder), read_glm4v_decoder(config, variant)),
        image_token_(static_cast<TokenId>(
            config.integer("image_token_id", variant == GlmVariant::kOcr ? 59'280 : 151'343))),
        vision_(config.child("vision_config"), decoder_.vocabulary.channels, variant) {}

  TensorNames tensor_names(bool with_encoder) const override {
    TensorNames names = grid_model_names(with_encoder);
    if (mtp_layers()) add_mtp_names(decoder_.attention.size(), names);
    return names;
  }

  std::unique_ptr<MediaProcessor> make_media_processor(const ProcessorOptions& options,
                                                       int max_rows) const override {
    return make_glm4v_processor(processor_files(), vision_, image_token_, options, max_rows);
  }

  std::vector<MediaToken> media_tokens() const override {
    return {{"image_token_id", "<|image|>", image_token_}};
  }

  std::optional<int> mtp_layers() const override {
    if (vision_.variant != GlmVariant::kOcr) return std::nullopt;
    return text_config_of(config_).integer("num_nextn_predict_layers", 0) > 0 ? 1 : 0;
  }

  Model load(const Loader& root) const override {
    Model model = decoder_.load(
        root / "model.language_model", root / "lm_head", [this](const Loader& in, int index) {
          return std::make_unique<DecoderLayer>(load_glm4v_parts(decoder_, in, index));
        });
    if (root.limits().encoder_rows > 0) {
      model.encoder =
          load_glm4v_vision(root / "model.visual", vision_,
                            read_grid_image_settings(find_image_settings(folder_)).normalization);
    }
    if (root.limits().drafter) model.drafter = decoder_.load_mtp(root / "mtp", load_glm4v_parts);
    return model;
  }

 private:
  TokenId image_token_;
  Glm4vVisionConfig vision_;
};

}  // namespace

std::unique_ptr<Family> open_glm4v(const Config& config, const std::filesystem::path& folder) {
  return std::make_unique<Glm4v>(config, folder, GlmVariant::k4v);
}

std::unique_ptr<Family> open_glm_ocr(const Config& config, const std::filesystem::path& folder) {
  return std::make_unique<Glm4v>(config, folder, GlmVariant::kOcr);
}

}  // namespace foveal
