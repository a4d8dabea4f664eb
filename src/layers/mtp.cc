#include "layers/mtp.h"

#include <utility>

namespace foveal {
namespace {

Step at_previous_positions(Step step) {
  step.batch.positions = step.drafter.previous_positions;
  return step;
}

}  // namespace

Mtp::Mtp(const Loader& in, int channels, Parts parts)
    : channels_(channels),
      collective_(in.rank().collective),
      parts_(std::move(parts)),
      states_(in, channels) {}

void Mtp::follow(const Step& step, const Decoder& decoder, Matrix hidden) const {
  const Workspace::Scope scope(step.workspace);
  Residual stream = begin(step, decoder, hidden);
  states_.save(step, hidden);
  Step own = at_previous_positions(step);
  own.batch.only_caches = true;
  (void)parts_.layer.mixer->run(own, stream.normed(*parts_.layer.before_mixer));
}

Matrix Mtp::guess(const Step& step, const Decoder& decoder, const Head& head) const {
  Residual stream = begin(step, decoder, {});
  const DecoderLayer::Parts& layer = parts_.layer;
  stream.add(layer.mixer->run(at_previous_positions(step), stream.normed(*layer.before_mixer)),
             layer.after_mixer.get());
  stream.add(layer.feed_forward->run(step, stream.normed(*layer.before_feed_forward)),
             layer.after_feed_forward.get());
  const Matrix hidden = stream.normed(*parts_.last_norm);
  states_.save(step, hidden);
  return head.run(step.workspace, hidden);
}

/// Returns the layer's input. A sequence's first row takes its hidden state from the cache, and the
/// others from the row before them in `hidden`.
Residual Mtp::begin(const Step& step, const Decoder& decoder, Matrix hidden) const {
  Workspace& workspace = step.workspace;
  const DeviceBatch& batch = step.batch;
  const int rows = batch.tokens;
  Residual stream(workspace, rows, channels_, collective_);
  const Workspace::Scope scope(workspace);
  // Sequences without tokens start at the extra row.
  const Matrix previous = workspace.activations(rows + 1, channels_);
  if (batch.verifies || rows > batch.sequences) {
    workspace.backend().run(
        CopyRows{.from = hidden, .to = previous.row_range(1, rows), .count = rows});
  }
  states_.read_previous(step, previous);
  decoder.embed(step, stream.values());
  const Matrix both = workspace.activations(rows, 2 * channels_);
  parts_.embedding_norm->run(stream.values(), both.col_range(0, channels_));
  parts_.hidden_norm->run(previous.row_range(0, rows), both.col_range(channels_, channels_));
  parts_.join->run(both, stream.values());
  return stream;
}

}  // namespace foveal
