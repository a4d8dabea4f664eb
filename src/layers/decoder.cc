#include "layers/decoder.h"

#include <utility>

namespace foveal {
namespace {

bool has_media(const Step& step, int level, int channels) {
  return step.media.count > 0 && level * channels < step.media.encoded.cols;
}

/// Level 0 of an encoder row replaces the placeholder's embedding. Level n, where the encoder has
/// one, is added after n layers (DeepStack).
void apply_media(const Step& step, int level, Matrix stream) {
  const MediaRows& media = step.media;
  if (!has_media(step, level, stream.cols)) return;
  step.workspace.backend().run(
      CopyRows{.from = media.encoded.col_range(level * stream.cols, stream.cols),
               .from_rows = media.encoded_rows,
               .to = stream,
               .to_rows = media.token_rows,
               .count = media.count,
               .add = level > 0});
}

}  // namespace

void DecoderLayer::run(const Step& step, Residual& stream) const {
  stream.add(parts_.mixer->run(step, stream.normed(*parts_.before_mixer)),
             parts_.after_mixer.get());
  stream.drop_unwanted(step.workspace);
  stream.add(parts_.feed_forward->run(step, stream.normed(*parts_.before_feed_forward)),
             parts_.after_feed_forward.get());
}

Decoder::Decoder(TokenEmbedding embedding, std::vector<std::unique_ptr<Layer>> layers,
                 std::unique_ptr<Norm> last_norm)
    : embedding_(std::move(embedding)),
      layers_(std::move(layers)),
      last_norm_(std::move(last_norm)) {}

void Decoder::embed(const Step& step, Matrix out) const {
  embedding_.run(step.tokens, step.latest_tokens, out);
  apply_media(step, 0, out);
}

Matrix Decoder::forward(const Step& step, std::optional<std::span<const int32_t>> wanted) const {
  Residual stream(step.workspace, step.batch.tokens, embedding_.channels, embedding_.collective);
  embed(step, stream.values());
  Step with_inputs = step;
  if (layer_inputs_) with_inputs.layer_inputs = layer_inputs_->run(step, stream.values());
  // DeepStack addresses rows by token, so none may be dropped before its last level is added.
  const bool drops_early = !has_media(step, static_cast<int>(layers_.size()), embedding_.channels);
  int depth = 0;
  for (const std::unique_ptr<Layer>& layer : layers_) {
    ++depth;
    if (depth == std::ssize(layers_) && drops_early) stream.want_only(std::exchange(wanted, {}));
    layer->run(with_inputs, stream);
    apply_media(step, depth, stream.values());
  }
  if (wanted) stream.want_only(wanted);
  stream.drop_unwanted(step.workspace);
  return stream.normed(*last_norm_);
}

}  // namespace foveal
