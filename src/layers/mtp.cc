#include "layers/mtp.h"

#include <limits>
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
      state_slot_(in.claim_cache(
          {.kind = CacheKind::kRecurrent,
           .pieces = in.limits().decode_tokens,
           .piece_bytes = channels * size_of(in.backend().traits().activation_type)})) {}

void Mtp::follow(const Step& step, const Decoder& decoder, Matrix hidden) const {
  const Workspace::Scope scope(step.workspace);
  Residual stream = begin(step, decoder, hidden);
  save(step, hidden);
  Step own = at_previous_positions(step);
  own.batch.only_caches = true;
  (void)parts_.layer.mixer->run(own, stream.normed(*parts_.layer.before_mixer));
}

Matrix Mtp::guess(const Step& step, const Decoder& decoder) const {
  Residual stream = begin(step, decoder, {});
  const DecoderLayer::Parts& layer = parts_.layer;
  stream.add(layer.mixer->run(at_previous_positions(step), stream.normed(*layer.before_mixer)));
  stream.add(layer.feed_forward->run(step, stream.normed(*layer.before_feed_forward)));
  const Matrix hidden = stream.normed(*parts_.last_norm);
  save(step, hidden);
  return hidden;
}

/// The whole cache as overlapping rows, one starting at every place where a piece can.
Matrix Mtp::states(const Step& step) const {
  const DType dtype = step.workspace.backend().traits().activation_type;
  return {step.cache.memory, dtype, std::numeric_limits<int>::max(), channels_,
          static_cast<int>(DrafterRows::kStateRowBytes / size_of(dtype))};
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
  workspace.backend().run(CopyRows{.from = states(step),
                                   .from_rows = step.drafter.previous_states,
                                   .to = previous,
                                   .to_rows = batch.query_starts,
                                   .count = batch.sequences});
  decoder.embed(step, stream.values());
  const Matrix both = workspace.activations(rows, 2 * channels_);
  parts_.embedding_norm->run(stream.values(), both.col_range(0, channels_));
  parts_.hidden_norm->run(previous.row_range(0, rows), both.col_range(channels_, channels_));
  parts_.join->run(both, stream.values());
  return stream;
}

void Mtp::save(const Step& step, Matrix hidden) const {
  step.workspace.backend().run(CopyRows{.from = hidden,
                                        .from_rows = step.drafter.saved_rows,
                                        .to = states(step),
                                        .to_rows = step.drafter.saved_states,
                                        .count = step.batch.sequences});
}

}  // namespace foveal
