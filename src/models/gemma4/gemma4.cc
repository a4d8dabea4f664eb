#include "models/gemma4/gemma4.h"

#include <optional>
#include <utility>

#include "models/gemma4/decoder.h"
#include "models/gemma4/processor.h"

namespace foveal {
namespace {

class Gemma4 : public Family {
 public:
  Gemma4(const Config& config, std::filesystem::path folder, bool unified)
      : config_(config),
        folder_(std::move(folder)),
        decoder_(config.has("text_config") ? config.child("text_config") : config, unified) {
    decoder_.vocabulary.tied = config.flag("tie_word_embeddings", decoder_.vocabulary.tied);
    if (!config.has("vision_config")) return;
    media_ = {.vision = {config.child("vision_config"), unified},
              .image_token = config.size("image_token_id", 258'880),
              .video_token = config.size("video_token_id", 258'884),
              .bidirectional = decoder_.images_attend_both_ways};
  }

  int vocabulary_size() const override { return decoder_.vocabulary.size; }
  int context_length() const override { return decoder_.context_length; }

  TensorNames tensor_names(bool with_encoder) const override {
    constexpr const char* kAudio = "foveal takes no audio";
    TensorNames names{
        // Those of the decoder alone, and those that the 12B's embedder has inside transformers.
        .aliases = {{"model.layers.", "model.language_model.layers."},
                    {"model.embed_tokens", "model.language_model.embed_tokens"},
                    {"model.per_layer_", "model.language_model.per_layer_"},
                    {"model.norm.", "model.language_model.norm."},
                    {"model.embed_vision.multimodal_embedder.", "model.embed_vision."},
                    {"model.embed_vision.patch_", "model.vision_embedder.patch_"},
                    {"model.embed_vision.pos_", "model.vision_embedder.pos_"}},
        .skips = {{"model.audio_tower.", kAudio},
                  {"model.embed_audio.", kAudio},
                  {"assistant.masked_embedding.",
                   "the assistant scores every token, not a few clusters"}}};
    if (!decoder_.cache_owners.empty()) {
      for (const char* part : {"self_attn.k_proj.", "self_attn.v_proj.", "self_attn.k_norm."}) {
        names.skips.push_back({part, "their layers read the keys and values of an earlier one"});
      }
    }
    if (!with_encoder) {
      for (const char* part : {"vision_tower.", "vision_embedder.", "embed_vision."}) {
        names.skips.insert(names.skips.begin(), {part, "the vision tower is not loaded"});
      }
    }
    return names;
  }

  std::unique_ptr<MediaProcessor> make_media_processor(const ProcessorOptions& options,
                                                       int max_rows) const override {
    if (!media_) return nullptr;
    return make_gemma4_processor(*media_, ProcessorFiles(config_, folder_), options, max_rows);
  }

  std::vector<MediaToken> media_tokens() const override {
    if (!media_) return {};
    return {{"image_token_id", "<|image|>", media_->image_token},
            {"video_token_id", "<|video|>", media_->video_token}};
  }

  bool takes_assistant() const override { return true; }

  void set_assistant(const Config& config) override {
    assistant_ = read_gemma4_assistant(config, decoder_);
  }

  std::optional<int> mtp_layers() const override {
    if (!assistant_) return std::nullopt;
    return static_cast<int>(assistant_->attention.size());
  }

  Model load(const Loader& root) const override {
    const bool drafts = assistant_ && root.limits().drafter;
    Model model = load_gemma4_decoder(decoder_, drafts ? &*assistant_ : nullptr, root);
    if (media_ && root.limits().encoder_rows > 0) {
      const ImageSettings images = read_gemma4_image_settings(find_image_settings(folder_));
      model.encoder = load_gemma4_vision(root / "model", media_->vision, images.normalization,
                                         decoder_.vocabulary.channels);
    }
    return model;
  }

 private:
  Config config_;
  std::filesystem::path folder_;
  Gemma4Config decoder_;
  std::optional<Gemma4Config> assistant_;
  std::optional<Gemma4MediaConfig> media_;
};

}  // namespace

std::unique_ptr<Family> open_gemma4(const Config& config, const std::filesystem::path& folder) {
  return std::make_unique<Gemma4>(config, folder, false);
}

std::unique_ptr<Family> open_gemma4_unified(const Config& config,
                                            const std::filesystem::path& folder) {
  return std::make_unique<Gemma4>(config, folder, true);
}

}  // namespace foveal
