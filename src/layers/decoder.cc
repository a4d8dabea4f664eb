#include "layers/decoder.h"

#include <utility>

#include "ops/collective.h"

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

Vocabulary::Vocabulary(const Loader& embedding, const Loader& head, const Config& config)
    : config_(config), rank_(head.rank()) {
  const Shard shard = rank_.uneven_shard(config.size);
  const auto table = [&](const Loader& in) {
    return in.weight({config.size, config.channels}).row_range(shard.first, shard.count);
  };

  // A tied checkpoint may store either tensor. If it stores both, each is used as it is, which is
  // right whether or not they are equal.
  const bool one_table = config.tied && !(embedding.stores_weight() && head.stores_weight());
  const Loader& head_source = one_table && !head.stores_weight() ? embedding : head;
  head_ = head.linear({table(head_source)}, head.limits().logit_rows);
  embedding_ = head.backend().make_embedding({.table = one_table ? Weight() : table(embedding),
                                              .tied = one_table ? head_.get() : nullptr,
                                              .first_id = shard.first,
                                              .scale = config.embedding_scale});
}

void Vocabulary::embed(const TokenId* ids, const TokenId* latest, Matrix out) const {
  embedding_->run(ids, latest, out);
  if (rank_.collective != nullptr) rank_.collective->all_reduce(out);
}

Matrix Vocabulary::predict(Workspace& workspace, Matrix hidden) const {
  const int rows = hidden.rows;
  const Matrix logits = workspace.matrix(rows, config_.size, DType::kFloat32);
  if (rank_.collective == nullptr) {
    head_->run(hidden, logits);
    return logits;
  }
  const Workspace::Scope scope(workspace);
  const int widest = ceil_div(config_.size, rank_.count);
  const Matrix mine = workspace.matrix(rows, widest, DType::kFloat32);
  const Matrix all = workspace.matrix(rank_.count * rows, widest, DType::kFloat32);
  head_->run(hidden, mine.col_range(0, rank_.uneven_shard(config_.size).count));
  rank_.collective->gather(mine.data, all.data, bytes_of(mine));
  if (rank_.index != 0) return logits;
  for (Rank other = rank_; other.index < other.count; ++other.index) {
    const Shard shard = other.uneven_shard(config_.size);
    workspace.backend().run(
        CopyRows{.from = all.row_range(other.index * rows, rows).col_range(0, shard.count),
                 .to = logits.col_range(shard.first, shard.count),
                 .count = rows});
  }
  return logits;
}

Decoder::Decoder(Vocabulary vocabulary, std::vector<DecoderLayer> layers,
                 std::unique_ptr<Norm> last_norm)
    : vocabulary_(std::move(vocabulary)),
      layers_(std::move(layers)),
      last_norm_(std::move(last_norm)) {}

Matrix Decoder::forward(const Step& step, std::optional<std::span<const int32_t>> wanted) const {
  const int channels = vocabulary_.config().channels;
  Residual stream(step.workspace, step.batch.tokens, channels, vocabulary_.rank().collective);
  const auto keep_wanted = [&] {
    if (!wanted) return;
    stream.keep(step.workspace, step.workspace.upload(*wanted).device,
                static_cast<int>(wanted->size()));
    wanted.reset();
  };
  vocabulary_.embed(step.tokens, step.latest_tokens, stream.values());
  apply_media(step, 0, stream.values());
  int depth = 0;
  for (const DecoderLayer& layer : layers_) {
    stream.add(layer.mixer->run(step, stream.normed(*layer.before_mixer)), layer.after_mixer.get());
    ++depth;
    if (depth == std::ssize(layers_) && !has_media(step, depth, channels)) keep_wanted();
    stream.add(layer.feed_forward->run(step, stream.normed(*layer.before_feed_forward)),
               layer.after_feed_forward.get());
    apply_media(step, depth, stream.values());
  }
  keep_wanted();
  return stream.normed(*last_norm_);
}

}  // namespace foveal
