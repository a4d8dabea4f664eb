#include "models/glm4v/glm4v.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "layers/rope.h"
#include "models/common/decoder_config.h"
#include "models/common/grid_processor.h"
#include "models/glm4v/processor.h"
#include "models/glm4v/vision.h"

namespace foveal {
namespace {

/// GLM's rope turns adjacent channels in the first part of a head. Its pairs follow time, height
/// and width in three runs.
Rope with_glm4v_axes(Rope rope, const Config& text) {
  rope.pairing = Rope::Pairing::kAdjacent;
  const std::vector<int> runs = read_mrope_sections(text, {8, 12, 12}, /*interleaved=*/false);
  if (std::ranges::min(runs) < 0 ||
      std::accumulate(runs.begin(), runs.end(), int64_t{0}) != std::ssize(rope.axes)) {
    rope_settings(text).refuse(
        "mrope_section",
        fmt::format("it must have three entries that add up to the {} rotated pairs",
                    rope.axes.size()));
  }
  rope.axes.clear();
  for (uint8_t axis = 0; axis < 3; ++axis) rope.axes.insert(rope.axes.end(), runs[axis], axis);
  return rope;
}

DecoderConfig read_glm4v_decoder(const Config& config) {
  const Config text = config.has("text_config") ? config.child("text_config") : config;
  DecoderConfig decoder(text, {.context_length = 32'768, .rotated_share = 1});
  decoder.vocabulary.tied = decoder.vocabulary.tied || config.flag("tie_word_embeddings", false);
  decoder.norm_epsilon = static_cast<float>(text.number("rms_norm_eps", 1e-5));
  decoder.mlp.fused = true;

  const Rope rope = with_glm4v_axes(decoder.attention.front().rope, text);
  for (Attention::Config& layer : decoder.attention) {
    layer.rope = rope;
    layer.input_bias = true;  // Whatever `attention_bias` says.
    layer.output_bias = false;
  }
  return decoder;
}

class Glm4v : public Family {
 public:
  Glm4v(const Config& config, std::filesystem::path folder)
      : config_(config),
        folder_(std::move(folder)),
        image_token_(static_cast<TokenId>(config.integer("image_token_id", 151'343))),
        decoder_(read_glm4v_decoder(config)),
        vision_(config.child("vision_config"), decoder_.vocabulary.channels) {}

  int vocabulary_size() const override { return decoder_.vocabulary.size; }
  int context_length() const override { return decoder_.context_length; }

  TensorNames tensor_names(bool with_encoder) const override {
    return grid_model_names(with_encoder);
  }

  std::unique_ptr<MediaProcessor> make_media_processor(const ProcessorOptions& options,
                                                       int max_rows) const override {
    return make_glm4v_processor(ProcessorFiles(config_, folder_), vision_, image_token_, options,
                                max_rows);
  }

  std::vector<MediaToken> media_tokens() const override {
    return {{"image_token_id", "<|image|>", image_token_}};
  }

  Model load(const Loader& root) const override {
    Model model =
        decoder_.load(root / "model.language_model", root / "lm_head",
                      [this](const Loader& in, int index) { return load_layer(in, index); });
    if (root.limits().encoder_rows > 0) {
      model.encoder =
          load_glm4v_vision(root / "model.visual", vision_,
                            read_grid_image_settings(find_image_settings(folder_)).normalization);
    }
    return model;
  }

 private:
  std::unique_ptr<Layer> load_layer(const Loader& in, int index) const {
    return std::make_unique<DecoderLayer>(DecoderLayer::Parts{
        .before_mixer = decoder_.load_norm(in / "input_layernorm"),
        .mixer = std::make_unique<Attention>(in / "self_attn", decoder_.attention[index]),
        .after_mixer = decoder_.load_norm(in / "post_self_attn_layernorm"),
        .before_feed_forward = decoder_.load_norm(in / "post_attention_layernorm"),
        .feed_forward = std::make_unique<GatedMlp>(in / "mlp", decoder_.mlp),
        .after_feed_forward = decoder_.load_norm(in / "post_mlp_layernorm")});
  }

  Config config_;
  std::filesystem::path folder_;
  TokenId image_token_;
  DecoderConfig decoder_;
  Glm4vVisionConfig vision_;
};

}  // namespace

std::unique_ptr<Family> open_glm4v(const Config& config, const std::filesystem::path& folder) {
  return std::make_unique<Glm4v>(config, folder);
}

}  // namespace foveal
