#include "models/qwen3_vl/qwen3_vl.h"

#include <utility>

#include "layers/rope.h"
#include "models/qwen3/qwen3.h"
#include "models/qwen3_vl/processor.h"
#include "models/qwen3_vl/vision.h"

namespace foveal {
namespace {

/// Qwen3's decoder, with positions on three axes.
DenseDecoderConfig read_decoder(const Config& config) {
  const Config text = config.child("text_config");
  DenseDecoderConfig decoder = read_qwen3_decoder(text, 500'000, 128'000);
  decoder.vocabulary.tied = config.flag("tie_word_embeddings", decoder.vocabulary.tied);

  const Config rope = rope_settings(text);
  const std::vector<int> sections = rope.integers("mrope_section", {24, 20, 20});
  if (sections.size() != 3) rope.refuse("mrope_section", "it must have three entries");
  for (Attention::Config& layer : decoder.attention) {
    interleave_axes(layer.rope, std::span(sections).first<3>());
  }
  return decoder;
}

class Qwen3Vl : public Family {
 public:
  Qwen3Vl(const Config& config, std::filesystem::path folder)
      : config_(config),
        folder_(std::move(folder)),
        decoder_(read_decoder(config)),
        vision_(config.child("vision_config"), decoder_.vocabulary.channels) {}

  int vocabulary_size() const override { return decoder_.vocabulary.size; }
  int context_length() const override { return decoder_.context_length; }

  TensorNames tensor_names(bool with_encoder) const override {
    TensorNames names{.aliases = {{"visual.", "model.visual."},
                                  {"language_model.model.", "model.language_model."},
                                  {"language_model.lm_head.", "lm_head."},
                                  {"language_model.", "model.language_model."},
                                  {"model.embed_tokens.", "model.language_model.embed_tokens."},
                                  {"model.layers.", "model.language_model.layers."},
                                  {"model.norm.", "model.language_model.norm."}},
                      .skips = {kSkipRopeBuffers}};
    if (!with_encoder) names.skips.push_back({"model.visual.", "the vision tower is not loaded"});
    return names;
  }

  std::unique_ptr<MediaProcessor> make_media_processor(const ProcessorOptions& options,
                                                       int max_rows) const override {
    return make_qwen3_vl_processor(config_, folder_, vision_, options, max_rows);
  }

  Model load(const Loader& root) const override {
    Model model{.decoder = decoder_.load(root / "model.language_model", root / "lm_head")};
    if (root.limits().encoder_rows > 0) {
      const Qwen3VlImageConfig images(folder_, vision_);
      model.encoder = load_qwen3_vl_vision(root / "model.visual", vision_, images.normalization);
    }
    return model;
  }

 private:
  Config config_;
  std::filesystem::path folder_;
  DenseDecoderConfig decoder_;
  Qwen3VlVisionConfig vision_;
};

}  // namespace

std::unique_ptr<Family> open_qwen3_vl(const Config& config, const std::filesystem::path& folder) {
  return std::make_unique<Qwen3Vl>(config, folder);
}

}  // namespace foveal
