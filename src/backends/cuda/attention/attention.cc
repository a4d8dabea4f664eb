#include "backends/cuda/attention/attention.h"

#include <algorithm>
#include <numbers>
#include <optional>
#include <vector>

#include "backends/cuda/attention/kernels.h"
#include "base/error.h"

namespace foveal::cuda {
namespace {

HeadShape shape_of(const Heads& heads) {
  FOVEAL_CHECK(heads.size >= 1 && heads.size <= kMaxHeadSize);
  FOVEAL_CHECK(heads.key_value >= 1 && heads.query >= 1 && heads.query % heads.key_value == 0);
  return {.query = heads.query,
          .key_value = heads.key_value,
          .group = heads.query / heads.key_value,
          .size = heads.size,
          .width = width_for(heads.size)};
}

size_t cache_bytes(const HeadShape& heads, int tokens) {
  return size_t{2} * heads.key_value * tile_bytes(heads.width, 1) * tokens;
}

ScoreRule score_rule(float scale, float soft_cap, int window_tokens) {
  FOVEAL_CHECK(scale > 0);
  const bool capped = soft_cap > 0;
  return {.log2_scale = (capped ? soft_cap : scale) * std::numbers::log2e_v<float>,
          .cap_scale = capped ? scale / soft_cap : 0,
          .window_tokens = window_tokens};
}

HeadRows head_rows(const Matrix& matrix, int head_size, int split_pairs = 0) {
  return {.data = static_cast<uint16_t*>(matrix.data),
          .stride = matrix.stride,
          .aligned = reinterpret_cast<uintptr_t>(matrix.data) % 8 == 0 && matrix.stride % 4 == 0 &&
                     head_size % 4 == 0 && split_pairs % 4 == 0};
}

template <class Params>
void prepare(Context& context, const AttentionKernel<Params>& kernel) {
  context.prepare(reinterpret_cast<const void*>(kernel.function), kernel.shared_bytes);
}

template <class Params>
void launch(const Context& context, const AttentionKernel<Params>& kernel, dim3 grid,
            const Params& params) {
  context.launch(kernel.function, {grid, dim3(kernel.threads), kernel.shared_bytes}, params);
}

/// A layer's norms and rotary embedding, on the device.
class HeadConstants {
 public:
  HeadConstants(Context& context, const HeadShape& heads, const Rope& rope,
                const std::optional<Norm::Spec>& query_norm = {},
                const std::optional<Norm::Spec>& key_norm = {})
      : head_size_(heads.size) {
    const int pairs = static_cast<int>(rope.frequencies.size());
    FOVEAL_CHECK(2 * pairs <= heads.size && rope.axes.size() == rope.frequencies.size());
    const int split_pairs = rope.pairing == Rope::Pairing::kHalves ? pairs : 0;

    std::vector<ChunkConstants> chunks(lanes_per_head(heads.width));
    for (int pair = 0; pair < pairs; ++pair) {
      chunks[pair / kChunkPairs].rope.frequencies[pair % kChunkPairs] = rope.frequencies[pair];
      chunks[pair / kChunkPairs].rope.axes[pair % kChunkPairs] = rope.axes[pair];
    }
    const std::vector<float> query_weights = weights_of(query_norm, context.dtype());
    const std::vector<float> key_weights = weights_of(key_norm, context.dtype());
    for (int stored = 0; stored < heads.size; ++stored) {
      ChunkConstants& chunk = chunks[stored / kChunkChannels];
      const int channel = source_channel(stored, split_pairs);
      chunk.query.values[stored % kChunkChannels] = query_weights[channel];
      chunk.key.values[stored % kChunkChannels] = key_weights[channel];
    }
    memory_ = context.upload_constant(chunks.data(), chunks.size() * sizeof(ChunkConstants));
    tokens_ = {.constants = reinterpret_cast<const ChunkConstants*>(memory_.get()),
               .normalized = query_norm || key_norm,
               .query_norm = norm_of(query_norm),
               .key_norm = norm_of(key_norm),
               .pairs = pairs,
               .split_pairs = split_pairs,
               .magnitude = rope.magnitude};
  }

  NewTokens applied_to(const Matrix& qkv, const Position* positions) const {
    NewTokens tokens = tokens_;
    tokens.qkv = head_rows(qkv, head_size_, tokens.split_pairs);
    tokens.positions = positions;
    return tokens;
  }

 private:
  static HeadNorm norm_of(const std::optional<Norm::Spec>& norm) {
    return norm ? HeadNorm{.present = true, .epsilon = norm->epsilon} : HeadNorm{};
  }

  std::vector<float> weights_of(const std::optional<Norm::Spec>& norm, DType dtype) const {
    std::vector<float> weights(head_size_, 1.0f);
    if (!norm) return weights;
    FOVEAL_CHECK(norm->kind == Norm::Kind::kRms && norm->bias.empty());
    FOVEAL_CHECK(norm->weight.size() == head_size_);
    weights = norm->weight.to_floats(dtype);
    for (float& weight : weights) weight += norm->weight_offset;
    return weights;
  }

  int head_size_;
  Buffer memory_;
  NewTokens tokens_;
};

/// Attention for sequences of any number of new tokens. It uses the first `scratch_bytes()` of the
/// scratch memory.
class Prefill {
 public:
  Prefill(Context& context, const HeadShape& heads, const ScoreRule& rule, int max_tokens)
      : context_(context),
        heads_(heads),
        rule_(rule),
        max_tokens_(max_tokens),
        stage_(stage_kernel(context.dtype(), heads.width)),
        flash_(
            (context.hopper() ? hopper_flash_kernel : flash_kernel)(context.dtype(), heads.width)) {
    prepare(context, stage_);
    prepare(context, flash_);
    context.reserve_scratch(scratch_bytes());
  }

  size_t scratch_bytes() const {
    return round_up<size_t>(size_t{1} * max_tokens_ * heads_.query * tile_bytes(heads_.width, 1),
                            256);
  }

  /// No sequence has more than `longest` new tokens.
  void run(const NewTokens& tokens, const Sequences& sequences, int longest, const Cache& cache,
           const Matrix& out) const {
    if (sequences.rows == 0) return;
    FOVEAL_CHECK(sequences.rows <= max_tokens_);
    const int row_blocks = ceil_div(sequences.rows, kStageThreads / lanes_per_head(heads_.width));
    const int head_sets =
        ceil_div(heads_.query, kStageHeads) + 2 * ceil_div(heads_.key_value, kStageHeads);
    const StagedQueries queries = place_queries(tokens.qkv, sequences.first_row);
    launch(context_, stage_, dim3(row_blocks + sequences.count, head_sets),
           {heads_, tokens, sequences, cache, queries, row_blocks});

    const int pieces =
        piece_count(sequences.rows * heads_.group, flash_.tile_rows, sequences.count);
    int blocks = pieces * heads_.key_value;
    if (flash_.persistent) blocks = std::min(blocks, context_.properties().multiProcessorCount);
    launch(context_, flash_, dim3(blocks),
           {heads_, sequences, cache, queries, rule_, head_rows(out, heads_.size), pieces,
            heads_together(longest)});
  }

 private:
  /// Where they came from if that is made of whole chunks, and otherwise in scratch memory.
  StagedQueries place_queries(const HeadRows& qkv, int first_row) const {
    const int chunks = ceil_div(heads_.size, kChunkChannels);
    uint16_t* rows = qkv.data + first_row * qkv.stride;
    if (reinterpret_cast<uintptr_t>(rows) % kChunkBytes == 0 && qkv.stride % kChunkChannels == 0 &&
        heads_.size % kChunkChannels == 0) {
      return {reinterpret_cast<uint4*>(rows), qkv.stride / kChunkChannels, chunks};
    }
    return {reinterpret_cast<uint4*>(context_.scratch()), heads_.query * chunks, chunks};
  }

  /// As many as keep their keys and values in the L2 cache.
  int heads_together(int tokens) const {
    const size_t room = context_.properties().l2CacheSize;
    const size_t head_bytes = cache_bytes(heads_, tokens) / heads_.key_value;
    int count = heads_.key_value;
    while (count > 1 && (count * head_bytes > room || heads_.key_value % count != 0)) --count;
    return count;
  }

  const Context& context_;
  HeadShape heads_;
  ScoreRule rule_;
  int max_tokens_;
  AttentionKernel<StageParams> stage_;
  FlashKernel flash_;
};

/// Attention for sequences of one new token.
class Decode {
 public:
  Decode(Context& context, const HeadShape& heads, const ScoreRule& rule, int max_sequences)
      : context_(context),
        heads_(heads),
        rule_(rule),
        max_sequences_(max_sequences),
        kernel_(decode_kernel(context.dtype(), heads.width)),
        head_sets_(heads.key_value * ceil_div(heads.group, kDecodeRows)) {
    prepare(context, kernel_);
    int resident = 0;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
              &resident, reinterpret_cast<const void*>(kernel_.function), kernel_.threads,
              kernel_.shared_bytes),
          "sizing a kernel");
    target_splits_ = std::max(1, resident * context.properties().multiProcessorCount / head_sets_);
    const std::vector<unsigned> zeros(size_t{1} * std::max(1, max_sequences) * head_sets_);
    arrivals_ = context.upload_constant(zeros.data(), zeros.size() * sizeof(unsigned));
    context.reserve_scratch(split_rows(max_sequences) * (heads.width + 2) * sizeof(float));
  }

  void run(const NewTokens& tokens, const Sequences& sequences, const Cache& cache,
           const Matrix& out) const {
    if (sequences.count == 0) return;
    FOVEAL_CHECK(sequences.count <= max_sequences_);
    auto* scratch = reinterpret_cast<float*>(context_.scratch());
    launch(context_, kernel_, dim3(head_sets_, max_splits(sequences.count)),
           {.heads = heads_,
            .tokens = tokens,
            .sequences = sequences,
            .cache = cache,
            .rule = rule_,
            .out = head_rows(out, heads_.size),
            .target_splits = target_splits_,
            .split_values = scratch,
            .split_totals = scratch + split_rows(sequences.count) * heads_.width,
            .arrivals = reinterpret_cast<unsigned*>(arrivals_.get()),
            .prefetching_splits = ceil_div(context_.properties().multiProcessorCount, head_sets_),
            .bulk_copies = context_.hopper()});
  }

 private:
  /// Each sequence rounds its share of the target up.
  int max_splits(int sequences) const { return target_splits_ + sequences - 1; }
  size_t split_rows(int sequences) const {
    return size_t{1} * max_splits(sequences) * heads_.query;
  }

  const Context& context_;
  HeadShape heads_;
  ScoreRule rule_;
  int max_sequences_;
  AttentionKernel<DecodeParams> kernel_;
  int head_sets_;
  int target_splits_ = 0;
  Buffer arrivals_;
};

class CudaPagedAttention final : public PagedAttention {
 public:
  CudaPagedAttention(Context& context, const Spec& spec)
      : heads_(shape_of(spec.heads)),
        rule_(score_rule(spec.scale, spec.soft_cap, spec.window_tokens)),
        constants_(context, heads_, spec.rope, spec.query_norm, spec.key_norm),
        decode_(context, heads_, rule_, spec.max_sequences),
        prefill_(context, heads_, rule_, spec.max_tokens) {}

  size_t token_bytes() const override { return cache_bytes(heads_, 1); }

  void run(const DeviceBatch& batch, KvPages pages, Matrix qkv, Matrix out) const override {
    if (batch.tokens == 0) return;
    const NewTokens tokens = constants_.applied_to(qkv, batch.positions);
    const Cache cache{pages.base, pages.page_stride};
    // The decoding sequences have a row each, so the others start at the row of that number.
    const auto part = [&](int first, int end, int end_row) {
      return Sequences{.count = end - first,
                       .first_row = first,
                       .rows = end_row - first,
                       .starts = batch.query_starts + first,
                       .context_lengths = batch.context_lengths + first,
                       .table_starts = batch.table_starts + first * batch.groups + pages.group,
                       .groups = batch.groups,
                       .pages = batch.pages,
                       .last_visible = batch.last_visible};
    };
    const int decoding = batch.decode_sequences;
    decode_.run(tokens, part(0, decoding, decoding), cache, out);
    prefill_.run(tokens, part(decoding, batch.sequences, batch.tokens), batch.max_query_tokens,
                 cache, out);
  }

 private:
  HeadShape heads_;
  ScoreRule rule_;
  HeadConstants constants_;
  Decode decode_;
  Prefill prefill_;
};

/// Every segment starts a page of scratch memory, so that none reads another's values. To bound
/// that memory, a call with very many short segments is done in several passes.
class CudaSegmentAttention final : public SegmentAttention {
 public:
  CudaSegmentAttention(Context& context, const Spec& spec)
      : context_(context),
        heads_(shape_of(spec.heads)),
        pass_segments_(std::max(kMinPassSegments, spec.max_tokens / kBlockTokens)),
        constants_(context, heads_, spec.rope),
        prefill_(context, heads_, score_rule(spec.scale, 0, 0), spec.max_tokens) {
    const int pages = piece_count(spec.max_tokens, kBlockTokens, pass_segments_);
    context.reserve_scratch(prefill_.scratch_bytes() + cache_bytes(heads_, pages * kBlockTokens));
  }

  void run(Mirrored<int32_t> starts, const Position* positions, Matrix qkv,
           Matrix out) const override {
    const NewTokens tokens = constants_.applied_to(qkv, positions);
    const Cache cache{context_.scratch() + prefill_.scratch_bytes(),
                      cache_bytes(heads_, kBlockTokens)};
    const int segments = static_cast<int>(starts.host.size()) - 1;
    for (int first = 0; first < segments; first += pass_segments_) {
      const int end = std::min(segments, first + pass_segments_);
      const Sequences pass{.count = end - first,
                           .first_row = starts.host[first],
                           .rows = starts.host[end] - starts.host[first],
                           .starts = starts.device + first};
      int longest = 0;
      for (int i = first; i < end; ++i) {
        longest = std::max(longest, starts.host[i + 1] - starts.host[i]);
      }
      prefill_.run(tokens, pass, longest, cache, out);
    }
  }

 private:
  static constexpr int kMinPassSegments = 16;

  const Context& context_;
  HeadShape heads_;
  int pass_segments_;
  HeadConstants constants_;
  Prefill prefill_;
};

}  // namespace

std::unique_ptr<PagedAttention> make_attention(Context& context, const PagedAttention::Spec& spec) {
  return std::make_unique<CudaPagedAttention>(context, spec);
}

std::unique_ptr<SegmentAttention> make_attention(Context& context,
                                                 const SegmentAttention::Spec& spec) {
  return std::make_unique<CudaSegmentAttention>(context, spec);
}

}  // namespace foveal::cuda
