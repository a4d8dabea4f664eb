#include "models/gemma4/assistant.h"

#include <utility>

namespace foveal {
namespace {

class Gemma4Assistant final : public Drafter {
 public:
  Gemma4Assistant(const Loader& in, const Gemma4Config& config, int target_channels,
                  std::vector<std::unique_ptr<Layer>> layers)
      : channels_(config.vocabulary.channels),
        target_channels_(target_channels),
        collective_(in.rank().collective),
        states_(in, target_channels),
        layers_(std::move(layers)),
        last_norm_(config.load_norm(in / "model.norm")),
        head_(load_vocabulary(in / "model.embed_tokens", in / "lm_head", config.vocabulary).head) {
    const auto linear = [&](const char* name, const Shape& shape) {
      return in.linear((in / name).projection(shape, false), in.limits().batch_sequences());
    };
    from_target_ = linear("pre_projection", {channels_, 2 * target_channels});
    to_target_ = linear("post_projection", {target_channels, channels_});
  }

  int state_slot() const override { return states_.slot(); }

  void follow(const Step& step, const Decoder& /*decoder*/, Matrix hidden) const override {
    states_.save(step, hidden);
  }

  Matrix guess(const Step& step, const Decoder& decoder, const Head& /*head*/) const override {
    Workspace& workspace = step.workspace;
    const int rows = step.batch.tokens;
    const Matrix embeddings = workspace.matrix(rows, target_channels_, DType::kFloat32);
    const Matrix both = workspace.activations(rows, 2 * target_channels_);
    const Matrix state = both.col_range(target_channels_, target_channels_);
    decoder.embed(step, embeddings);
    workspace.backend().run(
        CopyRows{.from = embeddings, .to = both.col_range(0, target_channels_), .count = rows});
    states_.read_previous(step, state);
    Residual stream(workspace, rows, channels_, collective_);
    from_target_->run(both, stream.values());

    Step over_cache = step;
    over_cache.batch.context_lengths = step.drafter.cached_lengths;
    over_cache.batch.token_indices = over_cache.batch.last_visible = step.drafter.last_cached;
    over_cache.batch.positions = step.drafter.uncached_positions;
    for (const std::unique_ptr<Layer>& layer : layers_) layer->run(over_cache, stream);

    const Matrix hidden = stream.normed(*last_norm_);
    const Matrix guessed = workspace.activations(rows, target_channels_);
    to_target_->run(hidden, guessed);
    states_.save(step, guessed);
    return head_->run(workspace, hidden);
  }

 private:
  int channels_;
  int target_channels_;
  Collective* collective_;
  DrafterStates states_;
  std::vector<std::unique_ptr<Layer>> layers_;
  std::unique_ptr<Norm> last_norm_;
  std::unique_ptr<const Head> head_;
  std::unique_ptr<Linear> from_target_;
  std::unique_ptr<Linear> to_target_;
};

}  // namespace

std::unique_ptr<const Drafter> load_gemma4_assistant(const Loader& in, const Gemma4Config& config,
                                                     int target_channels,
                                                     std::vector<std::unique_ptr<Layer>> layers) {
  return std::make_unique<Gemma4Assistant>(in, config, target_channels, std::move(layers));
}

}  // namespace foveal
