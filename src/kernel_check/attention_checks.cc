#include <cmath>
#include <utility>

#include "kernel_check/op_check.h"
#include "kernel_check/token_stream.h"

namespace foveal::kernel_check {
namespace {

/// Scaled scores have about this deviation: enough that a few keys stand out, so that a wrong mask
/// or scale moves the result.
constexpr float kScoreDeviation = 1.5f;

/// The roundoffs allowed. Queries, keys and probabilities are each rounded, and a score's error
/// grows with the deviation of the scores.
constexpr double kAttentionRoundoffs = 4;

/// The last bit of a sine can decide between two FP8 values of a key, which lie an eighth apart.
constexpr double kFp8CacheNoise = 0x1p-6;

// The length of the longest sequence. A GPU splits that of the whole check among clusters of
// blocks.
constexpr int kWholeTokens = 2200;
constexpr int kBriefTokens = 100;

constexpr int kMarks = 9;
constexpr int kFurtherObserved = 8;
constexpr int kDecodeSteps = 3;
constexpr int kVerifiedTokens = 6;
constexpr int kImageEnd = 24;
constexpr int kDecodeBatches[] = {2, 3, 7, 13, 29, 70};

/// Maps a layer's heads to the few distinct ones that the reference computes; see tiling.h.
struct AttentionHeads {
  /// `kv_kinds` is 1 if the keys serve as values.
  AttentionHeads(const Heads& heads, float scale, const Rope& rope, int kv_kinds = 2)
      : query_gain(kScoreDeviation / (scale * std::sqrt(static_cast<float>(heads.size)) *
                                      rope.magnitude * rope.magnitude)) {
    const HeadTiling tiling(heads.query, heads.key_value);
    distinct = {tiling.distinct_heads(), tiling.distinct_shared_heads(), heads.size};
    out = qkv = tiling.heads(heads.size);
    for (int kind = 0; kind < kv_kinds; ++kind) {
      append(qkv, tiling.shared_heads(heads.size),
             (distinct.query + kind * distinct.key_value) * heads.size);
    }
    channels = (distinct.query + kv_kinds * distinct.key_value) * heads.size;
  }

  template <class Spec>
  void randomize_norms(Spec& spec) const {
    if (auto& norm = spec.query_norm) norm = with_random_parameters(*norm, 2, query_gain);
    if (auto& norm = spec.key_norm) norm = with_random_parameters(*norm, 3);
    if (auto& norm = spec.value_norm) norm = with_random_parameters(*norm, 5);
  }

  /// Random rows of qkv for the distinct heads.
  Table inputs(int rows, DType dtype) const {
    const int queries = distinct.query * distinct.size;
    Table table = random_table(1, rows, channels, dtype);
    for (int row = 0; row < rows; ++row) {
      for (float& value : std::span(table.row(row), queries)) {
        value = rounded_to(dtype, value * query_gain);
      }
    }
    return table;
  }

  float query_gain;  // Scales queries so that scores have kScoreDeviation.
  Heads distinct;
  int channels = 0;  // In a row of qkv for the distinct heads.
  Tiling qkv;
  Tiling out;
};

/// Checks paged attention. One sequence, the trunk, is prefilled and then decoded. Other sequences
/// then branch off it at chosen tokens, the marks, as after a hit in the prefix cache. That fills
/// batches without prefilling each sequence.
class PagedCheck {
 public:
  PagedCheck(PagedAttention::Spec spec, const Setting& setting)
      : spec_(std::move(spec)),
        setting_(setting),
        heads_(spec_.heads, spec_.scale, spec_.rope,
               spec_.source == KvSource::kKeysAsValues ? 1 : 2) {
    heads_.randomize_norms(spec_);
    if (!spec_.key_scale.empty()) spec_.key_scale = {std::vector{0.37f}, 1, 1};
    if (!spec_.value_scale.empty()) spec_.value_scale = {std::vector{0.043f}, 1, 1};
    // Lower a soft cap or a window that these scores and tokens would never reach.
    spec_.soft_cap = std::min(spec_.soft_cap, 2 * kScoreDeviation);
    const int usual = setting.whole ? kWholeTokens : kBriefTokens;
    if (4 * spec_.window_tokens > 3 * usual) spec_.window_tokens = usual / 2;

    tokens_ = std::min(usual, spec_.max_context);
    prompt_ = std::max(1, tokens_ - kDecodeSteps);
    first_chunk_ = std::min(spec_.max_tokens, ceil_div(2 * prompt_, 3));
    image_end_ = std::min(first_chunk_, kImageEnd);
    observed_.resize(tokens_);
    for (int i = 0; i < kMarks && image_end_ < tokens_; ++i) {
      const int mark =
          image_end_ + (tokens_ - 1 - image_end_) * i * i / (kMarks - 1) / (kMarks - 1);
      observed_[marks_.emplace_back(mark)] = true;
    }
    for (int i = 0; i < kFurtherObserved; ++i) observed_[random_bits(4, i) % tokens_] = true;
    for (const int index : {0, image_end_ / 2, first_chunk_ - 1, first_chunk_}) {
      observed_[std::min(index, tokens_ - 1)] = true;
    }
    std::fill(observed_.begin() + prompt_ - 1, observed_.end(), true);
  }

  const Tiling& columns() const { return heads_.out; }

  void expect(CheckContext& context) const {
    PagedAttention::Spec spec = spec_;
    spec.heads = heads_.distinct;
    spec.max_tokens = tokens_;
    Layer layer(*this, context, spec, {});
    layer.stream.skips_unobserved = true;
    layer.step({layer.trunk(0, tokens_)});
  }

  void run(CheckContext& context) const {
    Layer layer(*this, context, spec_, heads_.qkv);
    for (int first = 0, count = first_chunk_; first < tokens_; first += count) {
      if (first > 0) count = std::clamp(prompt_ - first, 1, spec_.max_tokens);
      layer.step({layer.trunk(first, count)});
    }
    if (marks_.empty()) return;
    const int most = std::min(spec_.max_sequences, spec_.max_tokens);
    for (const int count : std::span(kDecodeBatches).first(setting_.whole ? 6 : 3)) {
      std::vector<Chunk> chunks;
      chunks.reserve(count);
      for (int i = 0; i < std::min(count, most); ++i) {
        chunks.push_back(layer.branch(marks_[(kMarks - 1 + 4 * i) % kMarks], 1));
      }
      layer.step(chunks);
    }

    // A mixed batch of decodes and prompt chunks, each of which ends at a mark.
    std::vector<Chunk> chunks;
    int buffer = std::min(spec_.max_tokens, kBriefTokens);
    for (const auto& [mark, wanted] : {std::pair(7, 1), {2, 1}, {5, 5}, {8, kBriefTokens}}) {
      const int count = std::min({wanted, buffer, marks_[mark] + 1 - image_end_});
      if (count == 0 || std::ssize(chunks) == most) break;
      chunks.push_back(layer.branch(marks_[mark] + 1 - count, count));
      buffer -= count;
    }
    layer.step(chunks);

    // Two sequences that verify drafts, each of which ends at a mark.
    chunks.clear();
    for (const int mark : {marks_[8], marks_[4]}) {
      const int count = std::min({kVerifiedTokens, most / 2, mark + 1 - image_end_});
      if (count > 0) chunks.push_back(layer.branch(mark + 1 - count, count));
    }
    if (!chunks.empty()) layer.step(chunks, /*verifies=*/true);
  }

 private:
  /// The op on one back end, with its pages.
  struct Layer {
    Layer(const PagedCheck& check, CheckContext& on, const PagedAttention::Spec& spec,
          const Tiling& qkv)
        : context(on),
          op(context.backend().make<PagedAttention>(spec)),
          block(context.backend().traits().block_tokens),
          trunk_pages(ceil_div(check.tokens_, block)) {
      if (spec.source == KvSource::kShared) {
        PagedAttention::Spec own = spec;
        own.source = KvSource::kOwn;
        writer = context.backend().make<PagedAttention>(own);
      }
      context.backend().finish_loading();
      const int branch_pages = check.setting_.whole ? std::ranges::max(kDecodeBatches) : 16;
      pages.page_stride = round_up<size_t>(op->token_bytes() * block, 256);
      pages.page_count = 1 + trunk_pages + (qkv.empty() ? 0 : branch_pages);
      pages.base = context.take(pages.page_stride * pages.page_count);

      const DType type = context.activation_type();
      const Matrix inputs = context.matrix(
          check.heads_.inputs(check.tokens_, check.setting_.activation_type), type, qkv);
      const int rows = std::min(spec.max_tokens, std::max(check.tokens_, kBriefTokens));
      const int image_first = std::min(2, check.image_end_);
      stream = {.inputs = inputs,
                .in_buffer = context.matrix(rows, inputs.cols, type),
                .out_buffer = context.matrix(rows, spec.heads.query * spec.heads.size, type),
                .first_position = spec.max_context - check.tokens_,
                .image = {image_first, check.image_end_ - image_first},
                .observed = check.observed_};
      if (writer) queries = context.matrix(rows, stream.out_buffer.cols, type);
    }

    Chunk trunk(int first, int count) const {
      Chunk chunk{first, count};
      for (int i = 0; i < ceil_div(first + count, block); ++i) {
        chunk.pages.push_back(trunk_pages - i);
      }
      return chunk;
    }

    /// A sequence that shares the trunk's full pages, with its own copy of the page that it
    /// continues.
    Chunk branch(int first, int count) {
      Chunk chunk = trunk(first, count);
      const auto address = [&](PageId page) { return pages.base + page * pages.page_stride; };
      for (int i = first / block; i < std::ssize(chunk.pages); ++i) {
        const PageId own = trunk_pages + ++branched;
        FOVEAL_CHECK(own < pages.page_count);
        if (i * block < first) {
          context.backend().copy(address(own), address(chunk.pages[i]), pages.page_stride);
        }
        chunk.pages[i] = own;
      }
      return chunk;
    }

    void step(const std::vector<Chunk>& chunks, bool verifies = false) {
      const auto run = [&](const DeviceBatch& batch, Matrix in, Matrix out) {
        if (!writer) return op->run(batch, pages, in, out);
        const Matrix own = queries.row_range(0, in.rows);
        context.backend().run(
            CopyRows{.from = in.col_range(0, own.cols), .to = own, .count = in.rows});
        writer->run(batch, pages, in, out);
        op->run(batch, pages, own, context.cleared(out, out.rows));
      };
      stream.step(context, chunks, run, verifies);
      branched = 0;
    }

    CheckContext& context;
    std::unique_ptr<PagedAttention> op;
    std::unique_ptr<PagedAttention> writer;  // Fills the pages, if `op` only reads them.
    Matrix queries;                          // Those of `op`, since the writer may change its own.
    int block;
    int trunk_pages;
    int branched = 0;
    KvPages pages;
    TokenStream stream;
  };

  PagedAttention::Spec spec_;
  Setting setting_;
  AttentionHeads heads_;
  int tokens_ = 0;
  int prompt_ = 0;
  int first_chunk_ = 0;
  int image_end_ = 0;
  std::vector<int> marks_;
  std::vector<bool> observed_;
};

/// Runs `lengths` as segments, `repeats` times over in one call.
void run_segments(CheckContext& context, const SegmentAttention& op, const Heads& heads,
                  Matrix inputs, std::span<const int> lengths, int repeats) {
  std::vector<int32_t> starts{0};
  std::vector<Position> positions;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (const int length : lengths) {
      starts.push_back(starts.back() + length);
      for (int i = 0; i < length; ++i) positions.push_back(position_of(0, i));
    }
  }
  const int rows = starts.back();
  const Matrix qkv = context.filled(context.matrix(rows, inputs.cols, inputs.dtype), rows, inputs);
  const Matrix out = context.matrix(rows, heads.query * heads.size, inputs.dtype);
  op.run({starts, context.upload(starts)}, context.upload(positions), qkv, out);
  context.observe(fmt::format("{} in {} segments", at_rows(rows), starts.size() - 1), out,
                  inputs.rows);
}

}  // namespace

OpCheck make_check(const PagedAttention::Spec& spec, const Setting& setting) {
  const auto check = std::make_shared<const PagedCheck>(spec, setting);
  Tolerance tolerance = Tolerance::of(kAttentionRoundoffs, setting.activation_type);
  // With float32 activations only the cache is rounded. The reference rounds it too, but a value
  // now and then falls the other way.
  tolerance.noise = std::max(tolerance.noise, 1.5 * roundoff(setting.model_type));
  if (spec.fp8_cache) tolerance.noise += kFp8CacheNoise;
  return {[check](CheckContext& context) { check->expect(context); },
          [check](CheckContext& context) { check->run(context); }, tolerance, check->columns()};
}

OpCheck make_check(const SegmentAttention::Spec& spec, const Setting& setting) {
  const AttentionHeads heads(spec.heads, spec.scale, spec.rope);
  std::vector<int> lengths;
  int tokens = 0;
  for (const int wanted : {setting.whole ? 270 : 37, 5, setting.whole ? 70 : 16}) {
    if (tokens == spec.max_tokens) break;
    tokens += lengths.emplace_back(std::min(wanted, spec.max_tokens - tokens));
  }
  // A GPU has another kernel for calls large enough to occupy every SM.
  constexpr int kManyTokens = 8192;
  const int repeats = setting.whole ? std::min(spec.max_tokens, kManyTokens) / tokens : 1;

  const auto with = [&](const Heads& op_heads, const Tiling& qkv, int most_repeats) {
    SegmentAttention::Spec own = spec;
    own.heads = op_heads;
    heads.randomize_norms(own);
    return [=, type = setting.activation_type](CheckContext& context) {
      const std::unique_ptr<SegmentAttention> op = context.backend().make<SegmentAttention>(own);
      context.backend().finish_loading();
      const Matrix inputs =
          context.matrix(heads.inputs(tokens, type), context.activation_type(), qkv);
      for (const int count : std::set{1, most_repeats}) {
        run_segments(context, *op, own.heads, inputs, lengths, count);
      }
    };
  };
  return {with(heads.distinct, {}, 1), with(spec.heads, heads.qkv, repeats),
          Tolerance::of(kAttentionRoundoffs, setting.activation_type), heads.out};
}

}  // namespace foveal::kernel_check
