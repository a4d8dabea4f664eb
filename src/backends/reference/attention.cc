#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "backends/reference/ops.h"
#include "base/error.h"
#include "ops/derived_weights.h"
#include "ops/fp8.h"

namespace foveal::reference {
namespace {

int query_channels(const Heads& heads) { return heads.query * heads.size; }

/// The channels of one token's keys and values together.
int key_value_channels(const Heads& heads) { return 2 * heads.key_value * heads.size; }

/// Head `index` of a row of qkv, counting on from the query heads to the key heads.
std::span<double> head_of(Row& qkv, const Heads& heads, int index) {
  return std::span(qkv).subspan(index * heads.size, heads.size);
}

/// Rotates the queries and keys in a row of qkv.
void rotate(const Rope& rope, const Heads& heads, const Position& position, Row& qkv) {
  const size_t pairs = rope.frequencies.size();
  const bool halves = rope.pairing == Rope::Pairing::kHalves;
  for (size_t j = 0; j < pairs; ++j) {
    const double angle = static_cast<float>(position.axis[rope.axes[j]]) * rope.frequencies[j];
    const double cos = std::cos(angle) * rope.magnitude;
    const double sin = std::sin(angle) * rope.magnitude;
    for (int index = 0; index < heads.query + heads.key_value; ++index) {
      const std::span<double> head = head_of(qkv, heads, index);
      double& x = head[halves ? j : 2 * j];
      double& y = head[halves ? j + pairs : 2 * j + 1];
      std::tie(x, y) = std::pair(x * cos - y * sin, y * cos + x * sin);
    }
  }
}

/// The norms of an attention op's heads.
class HeadNormalizer {
 public:
  template <class Spec>
  HeadNormalizer(const Spec& spec, DType model_type) : heads_(spec.heads) {
    if (spec.query_norm) query_.emplace(*spec.query_norm, model_type);
    if (spec.key_norm) key_.emplace(*spec.key_norm, model_type);
    if (spec.value_norm) value_.emplace(*spec.value_norm, model_type);
  }

  void apply(Row& qkv) const {
    const int first_value = heads_.query + heads_.key_value;
    for (int index = 0; index < first_value + heads_.key_value; ++index) {
      const auto& norm = index < heads_.query ? query_ : index < first_value ? key_ : value_;
      if (norm) norm->apply(head_of(qkv, heads_, index));
    }
  }

 private:
  Heads heads_;
  std::optional<Normalizer> query_;
  std::optional<Normalizer> key_;
  std::optional<Normalizer> value_;
};

/// One token's attention. Each of `visible` is a token's key heads, then its value heads.
Row attend(const Heads& heads, double scale, double soft_cap, const Row& queries,
           std::span<const float* const> visible) {
  Row out(query_channels(heads));
  for (int head = 0; head < heads.query; ++head) {
    const double* query = &queries[head * heads.size];
    const int key = head / (heads.query / heads.key_value) * heads.size;
    const int value = key + heads.key_value * heads.size;

    Row weights;
    double largest = -INFINITY;
    for (const float* token : visible) {
      const double score = scale * std::inner_product(query, query + heads.size, token + key, 0.0);
      weights.push_back(soft_cap > 0 ? soft_cap * std::tanh(score / soft_cap) : score);
      largest = std::max(largest, weights.back());
    }
    for (double& weight : weights) weight = std::exp(weight - largest);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);

    for (size_t token = 0; token < visible.size(); ++token) {
      const double share = weights[token] / total;
      for (int i = 0; i < heads.size; ++i) {
        out[head * heads.size + i] += share * visible[token][value + i];
      }
    }
  }
  return out;
}

/// The cache holds each token's keys, then its values: floats, rounded as the spec says.
class ReferencePagedAttention final : public PagedAttention {
 public:
  ReferencePagedAttention(const Spec& spec, DType model_type, int block_tokens)
      : spec_(spec),
        model_type_(model_type),
        block_tokens_(block_tokens),
        key_scale_(scale_or_one(spec.key_scale)),
        value_scale_(scale_or_one(spec.value_scale)),
        norms_(spec, model_type) {}

  size_t token_bytes() const override { return key_value_channels(spec_.heads) * sizeof(float); }

  void run(const DeviceBatch& batch, KvPages pages, Matrix qkv, Matrix out) const override {
    FOVEAL_CHECK(batch.tokens <= spec_.max_tokens && batch.sequences <= spec_.max_sequences);
    const auto slot = [&](int row, int index) {
      const int table = batch.table_starts[batch.token_sequences[row] * batch.groups + pages.group];
      const PageId page = batch.pages[table + index / block_tokens_];
      FOVEAL_CHECK(page >= 0 && page < pages.page_count);
      return reinterpret_cast<float*>(pages.base + page * pages.page_stride +
                                      index % block_tokens_ * token_bytes());
    };

    std::vector<Row> rows;
    for (int row = 0; row < batch.tokens; ++row) {
      Row& values = rows.emplace_back(load_row(qkv, row));
      FOVEAL_CHECK(qkv.cols == qkv_channels(spec_.heads, spec_.source));
      values.resize(qkv_channels(spec_.heads));
      if (spec_.source == KvSource::kKeysAsValues) {
        std::copy(values.begin() + query_channels(spec_.heads), values.begin() + qkv.cols,
                  values.begin() + qkv.cols);
      }
      norms_.apply(values);
      if (!spec_.rope.frequencies.empty()) {
        rotate(spec_.rope, spec_.heads, batch.positions[row], values);
      }
      if (spec_.source == KvSource::kShared) continue;
      float* to = slot(row, batch.token_indices[row]);
      const int count = key_value_channels(spec_.heads);
      for (int i = 0; i < count; ++i) {
        to[i] = cached(values[query_channels(spec_.heads) + i],
                       i < count / 2 ? key_scale_ : value_scale_);
      }
    }

    for (int row = 0; row < batch.tokens; ++row) {
      const int window = spec_.window_tokens;
      const int index = batch.token_indices[row];
      const int first =
          std::max(spec_.skips_first && index > 0 ? 1 : 0, window > 0 ? index - window + 1 : 0);
      std::vector<const float*> visible;
      for (int i = first; i <= batch.last_visible[row]; ++i) visible.push_back(slot(row, i));
      store_row(attend(spec_.heads, spec_.scale, spec_.soft_cap, rows[row], visible), out, row);
    }
  }

 private:
  float cached(double value, float scale) const {
    const float rounded = rounded_to(model_type_, value);
    return spec_.fp8_cache ? from_e4m3(to_e4m3(rounded * (1 / scale))) * scale : rounded;
  }

  Spec spec_;
  DType model_type_;
  int block_tokens_;
  float key_scale_;
  float value_scale_;
  HeadNormalizer norms_;
};

class ReferenceSegmentAttention final : public SegmentAttention {
 public:
  ReferenceSegmentAttention(const Spec& spec, DType model_type)
      : spec_(spec), norms_(spec, model_type) {}

  void run(Mirrored<int32_t> starts, const Position* positions, Matrix qkv,
           Matrix out) const override {
    FOVEAL_CHECK(qkv.rows <= spec_.max_tokens);
    for (size_t segment = 0; segment + 1 < starts.host.size(); ++segment) {
      const int first = starts.host[segment];
      const int count = starts.host[segment + 1] - first;
      std::vector<Row> rows(count);
      std::vector<std::vector<float>> keys_and_values(count);
      std::vector<const float*> visible(count);
      for (int i = 0; i < count; ++i) {
        rows[i] = load_row(qkv, first + i);
        norms_.apply(rows[i]);
        if (!spec_.rope.frequencies.empty()) {
          rotate(spec_.rope, spec_.heads, positions[first + i], rows[i]);
        }
        keys_and_values[i].assign(rows[i].begin() + query_channels(spec_.heads), rows[i].end());
        visible[i] = keys_and_values[i].data();
      }
      for (int i = 0; i < count; ++i) {
        store_row(attend(spec_.heads, spec_.scale, 0, rows[i], visible), out, first + i);
      }
    }
  }

 private:
  Spec spec_;
  HeadNormalizer norms_;
};

}  // namespace

std::unique_ptr<PagedAttention> make(const PagedAttention::Spec& spec,
                                     const Backend::Traits& traits) {
  return std::make_unique<ReferencePagedAttention>(spec, traits.model_type, traits.block_tokens);
}

std::unique_ptr<SegmentAttention> make(const SegmentAttention::Spec& spec,
                                       const Backend::Traits& traits) {
  return std::make_unique<ReferenceSegmentAttention>(spec, traits.model_type);
}

}  // namespace foveal::reference
