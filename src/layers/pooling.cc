#include "layers/pooling.h"

#include <utility>

namespace foveal {
namespace {

class HiddenStateHead final : public Head {
 public:
  explicit HiddenStateHead(int channels) : channels_(channels) {}

  int pooled_width() const override { return channels_; }

  Matrix run(Workspace& workspace, Matrix hidden) const override {
    const Matrix out = workspace.matrix(hidden.rows, hidden.cols, DType::kFloat32);
    workspace.backend().run(CopyRows{.from = hidden, .to = out, .count = hidden.rows});
    return out;
  }

 private:
  int channels_;
};

class ScoreHead final : public Head {
 public:
  ScoreHead(const Loader& in, const Weight& rows)
      : linear_(in.linear({rows}, in.limits().logit_rows)),
        outputs_(static_cast<int>(rows.rows())) {}

  int pooled_width() const override { return outputs_; }

  Matrix run(Workspace& workspace, Matrix hidden) const override {
    const Matrix out = workspace.matrix(hidden.rows, outputs_, DType::kFloat32);
    linear_->run(hidden, out);
    return out;
  }

 private:
  std::unique_ptr<Linear> linear_;
  int outputs_;
};

std::unique_ptr<const Head> load_pooling_head(const Loader& in, const Shape& table_shape) {
  const PoolingHead& head = in.limits().pooling;
  const auto channels = static_cast<int>(table_shape.back());
  if (head.kind == PoolingHead::Kind::kHidden) return std::make_unique<HiddenStateHead>(channels);
  if (head.kind == PoolingHead::Kind::kClassifier) {
    return std::make_unique<ScoreHead>(in, in.weight({1, channels}));
  }
  const Weight table = in.weight(table_shape);
  std::vector<Weight> rows;
  rows.reserve(head.tokens.size());
  for (const TokenId token : head.tokens) rows.push_back(table.row_range(token, 1));
  return std::make_unique<ScoreHead>(in, Weight::stacked(rows));
}

}  // namespace

Vocabulary load_pooling_vocabulary(const Loader& embedding, const Loader& head,
                                   const Vocabulary::Config& config) {
  const Rank rank = head.rank();
  const Shard shard = rank.uneven_shard(config.size);
  const Shape shape{config.size, config.channels};
  // A tied checkpoint may store either tensor, but a classifier's row is tied to nothing.
  const bool tied = config.tied && head.limits().pooling.kind != PoolingHead::Kind::kClassifier;
  const Loader& table = tied && !embedding.stores_weight() ? head : embedding;
  auto lookup = head.backend().make<Embedding>(
      {.table = table.weight(shape).row_range(shard.first, shard.count),
       .first_id = shard.first,
       .scale = config.embedding_scale});
  return {{std::move(lookup), config.channels, rank.collective},
          load_pooling_head(tied && !head.stores_weight() ? embedding : head, shape)};
}

}  // namespace foveal
