#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <tuple>
#include <utility>

#include "backends/cpu/attender.h"
#include "backends/cpu/ops.h"
#include "base/error.h"
#include "ops/derived_weights.h"

namespace foveal::cpu {
namespace {

/// Runs are described this many at a time, which bounds their memory and the search for a task's.
constexpr int kRunsAtOnce = 128;

/// Some consecutive key and value heads.
struct KeyHeads {
  int first = 0;
  int count = 0;
};

/// Normalizes and rotates a new token's heads: the queries in place, and the keys and values on
/// their way to the cache.
class TokenStager {
 public:
  template <class Spec>
  TokenStager(const Context& context, const Spec& spec, KvSource source)
      : heads_(spec.heads), rope_(spec.rope), source_(source) {
    if (spec.query_norm) query_norm_.emplace(context, *spec.query_norm);
    if (spec.key_norm) key_norm_.emplace(context, *spec.key_norm);
    if (spec.value_norm) value_norm_.emplace(context, *spec.value_norm);
  }

  /// Does the heads of `part` and their queries, in one row of qkv.
  void stage(Matrix qkv, const Position* positions, int row, KeyHeads part,
             const Attender& attender, const PageList& pages, int index) const {
    const int pairs = static_cast<int>(rope_.frequencies.size());
    std::array<float, kMaxHeadSize / 2> cos;
    std::array<float, kMaxHeadSize / 2> sin;
    for (int j = 0; j < pairs; ++j) {
      const float angle =
          static_cast<float>(positions[row].axis[rope_.axes[j]]) * rope_.frequencies[j];
      cos[j] = std::cos(angle) * rope_.magnitude;
      sin[j] = std::sin(angle) * rope_.magnitude;
    }
    const bool halves = rope_.pairing == Rope::Pairing::kHalves;
    const auto transform = [&](float* head, const std::optional<RowNorm>& norm) {
      if (norm) norm->apply(head, head);
      for (int j = 0; j < pairs; ++j) {
        float& x = head[halves ? j : 2 * j];
        float& y = head[halves ? j + pairs : 2 * j + 1];
        std::tie(x, y) = std::pair(x * cos[j] - y * sin[j], y * cos[j] + x * sin[j]);
      }
    };

    const auto head_at = [&](int head) { return row_of(qkv, row) + head * heads_.size; };
    const int group = heads_.query / heads_.key_value;
    const int first_value = heads_.query + (source_ == KvSource::kOwn ? heads_.key_value : 0);
    for (int head = part.first; head < part.first + part.count; ++head) {
      for (int i = 0; i < group; ++i) transform(head_at(head * group + i), query_norm_);
      if (source_ == KvSource::kShared) continue;
      float value[kMaxHeadSize];
      std::copy_n(head_at(first_value + head), heads_.size, value);
      if (value_norm_) value_norm_->apply(value, value);
      float* key = head_at(heads_.query + head);
      transform(key, key_norm_);
      attender.store(key, value, pages, index, head);
    }
  }

 private:
  Heads heads_;
  Rope rope_;
  KvSource source_;
  std::optional<RowNorm> query_norm_;
  std::optional<RowNorm> key_norm_;
  std::optional<RowNorm> value_norm_;
};

/// Attends for the runs that `describe(i)` gives for each i below `count`.
template <class Describe>
void attend(const Attender& attender, int count, const Describe& describe) {
  std::array<QueryRun, kRunsAtOnce> runs;
  for (int first = 0; first < count; first += kRunsAtOnce) {
    const int size = std::min(kRunsAtOnce, count - first);
    for (int i = 0; i < size; ++i) runs[i] = describe(first + i);
    attender.attend(std::span(runs).first(size));
  }
}

class CpuPagedAttention final : public PagedAttention {
 public:
  CpuPagedAttention(Context& context, const Spec& spec)
      : context_(context),
        heads_(spec.heads),
        stager_(context, spec, spec.source),
        attender_(context, {.heads = spec.heads,
                            .cache_type = context.model_type(),
                            .fp8 = spec.fp8_cache,
                            .key_scale = scale_or_one(spec.key_scale),
                            .value_scale = scale_or_one(spec.value_scale),
                            .scale = spec.scale,
                            .soft_cap = spec.soft_cap,
                            .window_tokens = spec.window_tokens,
                            .skips_first = spec.skips_first}) {}

  size_t token_bytes() const override { return attender_.token_bytes(); }

  void run(const DeviceBatch& batch, KvPages pages, Matrix qkv, Matrix out) const override {
    const auto pages_of = [&](int sequence) {
      return PageList{pages.base, pages.page_stride,
                      batch.pages + batch.table_starts[sequence * batch.groups + pages.group]};
    };
    // Each task takes a page of tokens, since the keys of a page share cache lines. Where that
    // would leave threads idle, the heads are shared out too.
    const int runs = ceil_div(batch.tokens, kBlockTokens);
    const int part_heads =
        ceil_div(heads_.key_value, ceil_div(context_.pool().threads(), std::max(runs, 1)));
    const int parts = ceil_div(heads_.key_value, part_heads);
    context_.pool().run(runs * parts, [&](int task, int /*thread*/) {
      const int first_head = task % parts * part_heads;
      const KeyHeads part{first_head, std::min(part_heads, heads_.key_value - first_head)};
      const int first_row = task / parts * kBlockTokens;
      for (int row = first_row; row < std::min(first_row + kBlockTokens, batch.tokens); ++row) {
        stager_.stage(qkv, batch.positions, row, part, attender_,
                      pages_of(batch.token_sequences[row]), batch.token_indices[row]);
      }
    });
    if (batch.only_caches) return;
    attend(attender_, batch.sequences, [&](int sequence) {
      const int first = batch.query_starts[sequence];
      const int count = batch.query_starts[sequence + 1] - first;
      return QueryRun{.pages = pages_of(sequence),
                      .queries = qkv.row_range(first, count),
                      .out = out.row_range(first, count),
                      .indices = batch.token_indices + first,
                      .last_visible = batch.last_visible + first};
    });
  }

 private:
  Context& context_;
  Heads heads_;
  TokenStager stager_;
  Attender attender_;
};

/// Treats each segment as a sequence, in float32 pages of scratch memory. Since each starts a page
/// of its own, its bits do not depend on the segments before it.
class CpuSegmentAttention final : public SegmentAttention {
 public:
  CpuSegmentAttention(Context& context, const Spec& spec)
      : context_(context),
        spec_(spec),
        stager_(context, spec, KvSource::kOwn),
        attender_(context, {.heads = spec.heads, .scale = spec.scale}),
        page_bytes_(kBlockTokens * attender_.token_bytes()),
        scratch_pages_(ceil_div(spec.max_tokens, kBlockTokens)) {
    context.reserve_scratch(scratch_pages_ * page_bytes_);
  }

  void run(Mirrored<int32_t> starts, const Position* positions, Matrix qkv,
           Matrix out) const override {
    FOVEAL_CHECK(qkv.rows <= spec_.max_tokens);
    for (std::span<const int32_t> rest = starts.host; rest.size() > 1;) {
      rest = rest.subspan(attend_some(rest, positions, qkv, out));
    }
  }

 private:
  /// Attends for as many of the first segments as the scratch memory holds, and returns how many.
  int attend_some(std::span<const int32_t> starts, const Position* positions, Matrix qkv,
                  Matrix out) const {
    std::array<QueryRun, kRunsAtOnce> runs;
    int count = 0;
    for (int pages = 0; count < kRunsAtOnce && count + 1 < std::ssize(starts); ++count) {
      const int first = starts[count];
      const int rows = starts[count + 1] - first;
      if (pages + ceil_div(rows, kBlockTokens) > scratch_pages_) break;
      runs[count] = {.pages = {context_.scratch() + pages * page_bytes_, page_bytes_},
                     .queries = qkv.row_range(first, rows),
                     .out = out.row_range(first, rows),
                     .last_key = rows - 1};
      pages += ceil_div(rows, kBlockTokens);
    }
    const KeyHeads all{0, spec_.heads.key_value};
    context_.for_each_run(starts[count] - starts[0], kBlockTokens, [&](int i, int /*thread*/) {
      const int row = starts[0] + i;
      const auto segment = std::ranges::upper_bound(starts, row) - starts.begin() - 1;
      stager_.stage(qkv, positions, row, all, attender_, runs[segment].pages,
                    row - starts[segment]);
    });
    attender_.attend(std::span(runs).first(count));
    return count;
  }

  Context& context_;
  Spec spec_;
  TokenStager stager_;
  Attender attender_;
  size_t page_bytes_;
  int scratch_pages_;
};

}  // namespace

std::unique_ptr<PagedAttention> make(Context& context, const PagedAttention::Spec& spec) {
  return std::make_unique<CpuPagedAttention>(context, spec);
}

std::unique_ptr<SegmentAttention> make(Context& context, const SegmentAttention::Spec& spec) {
  return std::make_unique<CpuSegmentAttention>(context, spec);
}

}  // namespace foveal::cpu
