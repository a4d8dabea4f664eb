#include "layers/vocabulary.h"

#include <utility>

#include "layers/pooling.h"
#include "ops/collective.h"

namespace foveal {
namespace {

/// Each rank computes the logits of its own tokens, and rank 0 gathers them.
class LmHead final : public Head {
 public:
  LmHead(std::unique_ptr<Linear> shard, int tokens, Rank rank)
      : shard_(std::move(shard)), tokens_(tokens), rank_(rank) {}

  Matrix run(Workspace& workspace, Matrix hidden) const override {
    const int rows = hidden.rows;
    const Matrix logits = workspace.matrix(rows, tokens_, DType::kFloat32);
    if (rank_.collective == nullptr) {
      shard_->run(hidden, logits);
      return logits;
    }
    const Workspace::Scope scope(workspace);
    const int widest = ceil_div(tokens_, rank_.count);
    const Matrix mine = workspace.matrix(rows, widest, DType::kFloat32);
    const Matrix all = workspace.matrix(rank_.count * rows, widest, DType::kFloat32);
    shard_->run(hidden, mine.col_range(0, rank_.uneven_shard(tokens_).count));
    rank_.collective->gather(mine.data, all.data, bytes_of(mine));
    if (rank_.index != 0) return logits;
    for (Rank other = rank_; other.index < other.count; ++other.index) {
      const Shard shard = other.uneven_shard(tokens_);
      workspace.backend().run(
          CopyRows{.from = all.row_range(other.index * rows, rows).col_range(0, shard.count),
                   .to = logits.col_range(shard.first, shard.count),
                   .count = rows});
    }
    return logits;
  }

 private:
  std::unique_ptr<Linear> shard_;
  int tokens_;
  Rank rank_;
};

class SoftCappedHead final : public Head {
 public:
  SoftCappedHead(std::unique_ptr<const Head> inner, float cap)
      : inner_(std::move(inner)), cap_(cap) {}

  Matrix run(Workspace& workspace, Matrix hidden) const override {
    const Matrix logits = inner_->run(workspace, hidden);
    workspace.backend().run(ScaleRows{.from = logits, .to = logits, .soft_cap = cap_});
    return logits;
  }

 private:
  std::unique_ptr<const Head> inner_;
  float cap_;
};

Weight shard_of_head(const Weight& whole, Shard shard) {
  if (!whole.format().quantized()) return whole.row_range(shard.first, shard.count);
  WeightFormat format = whole.format();
  format.fp8_activations = false;
  const Weight plain_inputs = Weight::quantized(
      format, whole.codes(), {whole.scales(), whole.zero_points(), whole.row_scales()});
  return Projection{.weight = plain_inputs, .may_cut_blocks = true}.outputs(shard).weight;
}

}  // namespace

void TokenEmbedding::run(const TokenId* ids, const TokenId* latest, Matrix out) const {
  shard->run(ids, latest, out);
  if (collective != nullptr) collective->all_reduce(out);
}

Vocabulary load_vocabulary(const Loader& embedding, const Loader& head,
                           const Vocabulary::Config& config) {
  if (head.limits().pooling) return load_pooling_vocabulary(embedding, head, config);
  const Rank rank = head.rank();
  const Shard shard = rank.uneven_shard(config.size);
  const Shape shape{config.size, config.channels};
  const auto table = [&](const Loader& in) {
    return in.weight(shape).row_range(shard.first, shard.count);
  };

  // A tied checkpoint may store either tensor. If it stores both, each is used as it is, which is
  // right whether or not they are equal.
  const bool one_table = config.tied && !(embedding.stores_weight() && head.stores_weight());
  const Loader& head_source = one_table && !head.stores_weight() ? embedding : head;
  // An embedding is never held quantized. Nor do logits come from FP8 activations.
  const Weight whole = one_table ? head_source.weight(shape) : head.projection(shape, false).weight;
  auto linear = head.linear({shard_of_head(whole, shard)}, head.limits().logit_rows);
  auto lookup = head.backend().make<Embedding>({.table = one_table ? Weight() : table(embedding),
                                                .tied = one_table ? linear.get() : nullptr,
                                                .first_id = shard.first,
                                                .scale = config.embedding_scale});
  std::unique_ptr<const Head> logits =
      std::make_unique<LmHead>(std::move(linear), config.size, rank);
  if (config.soft_cap > 0 && rank.index == 0) {
    logits = std::make_unique<SoftCappedHead>(std::move(logits), config.soft_cap);
  }
  return {{std::move(lookup), config.channels, rank.collective}, std::move(logits)};
}

}  // namespace foveal
