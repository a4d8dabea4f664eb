#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <tuple>
#include <utility>

#include "backends/cpu/attender.h"
#include "backends/cpu/ops.h"
#include "base/error.h"

namespace foveal::cpu {
namespace {

/// Runs are described this many at a time, which bounds their memory and the search for a task's.
constexpr int kRunsAtOnce = 128;

/// Rotates the queries and keys in a row of qkv.
void rotate(const Rope& rope, const Heads& heads, const Position& position, float* qkv) {
  const int pairs = static_cast<int>(rope.frequencies.size());
  const bool halves = rope.pairing == Rope::Pairing::kHalves;
  for (int j = 0; j < pairs; ++j) {
    const float angle = static_cast<float>(position.axis[rope.axes[j]]) * rope.frequencies[j];
    const float cos = std::cos(angle) * rope.magnitude;
    const float sin = std::sin(angle) * rope.magnitude;
    float* x = qkv + (halves ? j : 2 * j);
    float* y = x + (halves ? pairs : 1);
    for (int at = 0; at < (heads.query + heads.key_value) * heads.size; at += heads.size) {
      std::tie(x[at], y[at]) = std::pair(x[at] * cos - y[at] * sin, y[at] * cos + x[at] * sin);
    }
  }
}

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
        rope_(spec.rope),
        attender_(context, {.heads = spec.heads,
                            .cache_type = context.model_type(),
                            .fp8 = spec.fp8_cache,
                            .scale = spec.scale,
                            .soft_cap = spec.soft_cap,
                            .window_tokens = spec.window_tokens}) {
    if (spec.query_norm) query_norm_.emplace(context, *spec.query_norm);
    if (spec.key_norm) key_norm_.emplace(context, *spec.key_norm);
  }

  size_t token_bytes() const override { return attender_.token_bytes(); }

  void run(const DeviceBatch& batch, KvPages pages, Matrix qkv, Matrix out) const override {
    const auto pages_of = [&](int sequence) {
      return PageList{pages.base, pages.page_stride,
                      batch.pages + batch.table_starts[sequence * batch.groups + pages.group]};
    };
    // A page's worth to a task, since the keys of a page share cache lines.
    context_.for_each_run(batch.tokens, kBlockTokens, [&](int row, int /*thread*/) {
      float* values = row_of(qkv, row);
      normalize(query_norm_, values, heads_.query);
      normalize(key_norm_, values + heads_.query * heads_.size, heads_.key_value);
      if (!rope_.frequencies.empty()) rotate(rope_, heads_, batch.positions[row], values);
      attender_.store(values, pages_of(batch.token_sequences[row]), batch.token_indices[row]);
    });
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
  void normalize(const std::optional<RowNorm>& norm, float* head, int count) const {
    for (int i = 0; norm && i < count; ++i, head += heads_.size) norm->apply(head, head);
  }

  Context& context_;
  Heads heads_;
  Rope rope_;
  Attender attender_;
  std::optional<RowNorm> query_norm_;
  std::optional<RowNorm> key_norm_;
};

/// Treats all rows as one sequence, in float32 pages of scratch memory.
class CpuSegmentAttention final : public SegmentAttention {
 public:
  CpuSegmentAttention(Context& context, const Spec& spec)
      : context_(context),
        spec_(spec),
        attender_(context, {.heads = spec.heads, .scale = spec.scale}) {
    context.reserve_scratch(round_up(spec.max_tokens, kBlockTokens) * attender_.token_bytes());
  }

  void run(Mirrored<int32_t> starts, const Position* positions, Matrix qkv,
           Matrix out) const override {
    FOVEAL_CHECK(qkv.rows <= spec_.max_tokens);
    const PageList pages{context_.scratch(), kBlockTokens * attender_.token_bytes()};
    context_.for_each_run(qkv.rows, kBlockTokens, [&](int row, int /*thread*/) {
      float* values = row_of(qkv, row);
      if (!spec_.rope.frequencies.empty()) rotate(spec_.rope, spec_.heads, positions[row], values);
      attender_.store(values, pages, row);
    });
    attend(attender_, static_cast<int>(starts.host.size()) - 1, [&](int segment) {
      const int first = starts.host[segment];
      const int count = starts.host[segment + 1] - first;
      return QueryRun{.pages = pages,
                      .queries = qkv.row_range(first, count),
                      .out = out.row_range(first, count),
                      .first_key = first,
                      .last_key = first + count - 1};
    });
  }

 private:
  Context& context_;
  Spec spec_;
  Attender attender_;
};

}  // namespace

std::unique_ptr<PagedAttention> make_attention(Context& context, const PagedAttention::Spec& spec) {
  return std::make_unique<CpuPagedAttention>(context, spec);
}

std::unique_ptr<SegmentAttention> make_attention(Context& context,
                                                 const SegmentAttention::Spec& spec) {
  return std::make_unique<CpuSegmentAttention>(context, spec);
}

}  // namespace foveal::cpu
