// The attention ops. Their kernels read a batch's arrays, and the starts of segments, while earlier
// kernels still run. So those must come from a copy, or from a kernel that does not let its
// successor start early.

#include <algorithm>
#include <array>
#include <bit>
#include <numbers>
#include <optional>
#include <vector>

#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/kernels/packs.h"
#include "backends/cuda/op_factory.h"
#include "base/error.h"
#include "ops/derived_weights.h"

namespace foveal::cuda {
namespace {

HeadShape shape_of(const Heads& heads, int width, KvSource source = KvSource::kOwn) {
  FOVEAL_CHECK(heads.size >= 1 && heads.size <= kMaxHeadSize);
  FOVEAL_CHECK(heads.key_value >= 1 && heads.query >= 1 && heads.query % heads.key_value == 0);
  const int first_key = source == KvSource::kShared ? 0 : heads.query;
  return {.query = heads.query,
          .key_value = heads.key_value,
          .group = heads.query / heads.key_value,
          .size = heads.size,
          .width = width,
          .first_key = first_key,
          .first_value = first_key + (source == KvSource::kOwn ? heads.key_value : 0)};
}

size_t cache_bytes(const HeadShape& heads, int tokens) {
  return size_t{2} * heads.key_value * tile_bytes(heads.width, 1) * tokens;
}

ScoreRule score_rule(float scale, float soft_cap, int window_tokens, bool skips_first = false) {
  FOVEAL_CHECK(scale > 0);
  const bool capped = soft_cap > 0;
  return {.log2_scale = (capped ? soft_cap : scale) * std::numbers::log2e_v<float>,
          .cap_scale = capped ? scale / soft_cap : 0,
          .window_tokens = window_tokens,
          .skipped_tokens = skips_first ? 1 : 0};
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
  template <class Spec>
  HeadConstants(Context& context, const HeadShape& heads, const Spec& spec)
      : head_size_(heads.size) {
    const Rope& rope = spec.rope;
    const int pairs = static_cast<int>(rope.frequencies.size());
    FOVEAL_CHECK(2 * pairs <= heads.size && rope.axes.size() == rope.frequencies.size());
    const int split_pairs = rope.pairing == Rope::Pairing::kHalves ? pairs : 0;

    std::vector<ChunkConstants> chunks(lanes_per_head(heads.width));
    for (int pair = 0; pair < pairs; ++pair) {
      chunks[pair / kChunkPairs].rope.frequencies[pair % kChunkPairs] = rope.frequencies[pair];
      chunks[pair / kChunkPairs].rope.axes[pair % kChunkPairs] = rope.axes[pair];
    }
    const std::vector<float> query_weights = weights_of(spec.query_norm, context.dtype());
    const std::vector<float> key_weights = weights_of(spec.key_norm, context.dtype());
    const std::vector<float> value_weights = weights_of(spec.value_norm, context.dtype());
    for (int stored = 0; stored < heads.size; ++stored) {
      ChunkConstants& chunk = chunks[stored / kChunkChannels];
      const int channel = source_channel(stored, split_pairs);
      chunk.weights[0].values[stored % kChunkChannels] = query_weights[channel];
      chunk.weights[1].values[stored % kChunkChannels] = key_weights[channel];
      chunk.weights[2].values[stored % kChunkChannels] = value_weights[stored];
    }
    memory_ = context.upload_constant(chunks.data(), chunks.size() * sizeof(ChunkConstants));
    tokens_ = {.constants = reinterpret_cast<const ChunkConstants*>(memory_.get()),
               .normalized = spec.query_norm || spec.key_norm || spec.value_norm,
               .query_norm = norm_of(spec.query_norm),
               .key_norm = norm_of(spec.key_norm),
               .value_norm = norm_of(spec.value_norm),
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
        gate_(gate_kernel(context.dtype())),
        flash_(
            (context.hopper() ? hopper_flash_kernel : flash_kernel)(context.dtype(), heads.width)) {
    prepare(context, stage_);
    prepare(context, gate_);
    prepare(context, flash_);
    const unsigned zero = 0;
    taken_ = context.upload_constant(&zero, sizeof zero);
    if (context.hopper() && heads.width <= kMaxTallWidth) {
      prepare(context, tall_.emplace(tall_flash_kernel(context.dtype(), heads)));
    }
    context.reserve_scratch(scratch_bytes());
  }

  size_t scratch_bytes() const {
    return round_up<size_t>(size_t{1} * max_tokens_ * heads_.query * tile_bytes(heads_.width, 1),
                            256);
  }

  /// No sequence has more than `longest` new tokens.
  void run(const NewTokens& tokens, const Sequences& sequences, int longest, const Cache& cache,
           const Matrix& out, const GateAndRounding& epilogue = {}) const {
    if (sequences.rows == 0) return;
    FOVEAL_CHECK(sequences.rows <= max_tokens_);
    const StagedQueries queries = place_queries(tokens.qkv, sequences.first_row);
    stage(tokens, sequences, cache, queries);

    const FlashKernel& flash = flash_for(sequences);
    const int pieces = piece_count(sequences.rows * heads_.group, flash.tile_rows, sequences.count);
    int blocks = pieces * heads_.key_value;
    if (flash.persistent) blocks = std::min(blocks, context_.properties().multiProcessorCount);
    const HeadRows rows = head_rows(out, heads_.size);
    const bool gates = epilogue.gates.data != nullptr;
    launch(context_, flash, dim3(blocks),
           {heads_, sequences, cache, queries, rule_, rows, pieces, heads_together(longest),
            reinterpret_cast<unsigned*>(taken_.get()), gates ? RoundedRows() : epilogue.rounded});
    if (!gates) return;
    launch(context_, gate_, dim3(sequences.rows, ceil_div(out.cols, kGateThreads * kChunkChannels)),
           {rows, epilogue, sequences.first_row, out.cols});
  }

  /// Without `queries`, it only writes the keys and values to the cache.
  void stage(const NewTokens& tokens, const Sequences& sequences, const Cache& cache,
             const StagedQueries& queries = {}) const {
    const int row_blocks = ceil_div(sequences.rows, kStageThreads / lanes_per_head(heads_.width));
    const bool caches = !heads_.shares_cache();
    if (!caches && queries.data == nullptr) return;
    const int clearing_blocks = caches && queries.data != nullptr ? sequences.count : 0;
    const int head_sets = ceil_div(heads_.query, kStageHeads) +
                          (caches ? 2 * ceil_div(heads_.key_value, kStageHeads) : 0);
    launch(context_, stage_, dim3(row_blocks + clearing_blocks, head_sets),
           {heads_, tokens, sequences, cache, queries, row_blocks});
  }

 private:
  /// The tall kernel is the faster unless its tiles are too few to keep the GPU busy.
  const FlashKernel& flash_for(const Sequences& sequences) const {
    if (!tall_ || sequences.pages != nullptr) return flash_;
    const auto rows_of_busiest_block = [&](const FlashKernel& kernel) {
      const int tiles =
          ceil_div(sequences.rows * heads_.group, kernel.tile_rows) + sequences.count / 2;
      return kernel.tile_rows *
             ceil_div(tiles * heads_.key_value, context_.properties().multiProcessorCount);
    };
    return 3 * rows_of_busiest_block(*tall_) < 4 * rows_of_busiest_block(flash_) ? *tall_ : flash_;
  }

  /// Where `stage` writes the rotated queries: in place if qkv is whole chunks, or else in scratch.
  StagedQueries place_queries(const HeadRows& qkv, int first_row) const {
    const int chunks = ceil_div(heads_.size, kChunkChannels);
    uint16_t* rows = qkv.data + first_row * qkv.stride;
    if (reinterpret_cast<uintptr_t>(rows) % kChunkBytes == 0 && qkv.stride % kChunkChannels == 0 &&
        heads_.size % kChunkChannels == 0) {
      return {reinterpret_cast<uint4*>(rows), qkv.stride / kChunkChannels, chunks};
    }
    return {reinterpret_cast<uint4*>(context_.scratch()), heads_.query * chunks, chunks};
  }

  /// How many KV heads run side by side: as many as keep their keys and values in the L2 cache.
  int heads_together(int tokens) const {
    const size_t l2_bytes = context_.properties().l2CacheSize;
    const size_t head_bytes = cache_bytes(heads_, tokens) / heads_.key_value;
    int count = heads_.key_value;
    while (count > 1 && (count * head_bytes > l2_bytes || heads_.key_value % count != 0)) --count;
    return count;
  }

  const Context& context_;
  HeadShape heads_;
  ScoreRule rule_;
  int max_tokens_;
  AttentionKernel<StageParams> stage_;
  AttentionKernel<GateParams> gate_;
  FlashKernel flash_;
  std::optional<FlashKernel> tall_;
  Buffer taken_;
};

/// Attention for sequences of one new token.
class Decode {
 public:
  Decode(Context& context, const HeadShape& heads, const ScoreRule& rule, int max_sequences,
         bool fp8)
      : context_(context),
        heads_(heads),
        rule_(rule),
        max_sequences_(max_sequences),
        kernel_(decode_kernel(context.dtype(), heads.width, fp8)),
        head_sets_(heads.key_value * ceil_div(heads.group, decode_rows(heads.width))) {
    prepare(context, kernel_);
    for (unsigned cluster = 1; cluster <= (context.hopper() ? kDecodeCluster : 1); cluster *= 2) {
      resident_[std::countr_zero(cluster)] = count_resident(cluster);
    }
    const std::vector<unsigned> zeros(std::max(max_sequences * head_sets_, resident_[0]));
    arrivals_ = context.upload_constant(zeros.data(), zeros.size() * sizeof(unsigned));
    context.reserve_scratch(split_rows(max_sequences, 1) * (heads.width + 2) * sizeof(float));
  }

  void run(const NewTokens& tokens, const Sequences& sequences, const Cache& cache,
           const Matrix& out, const GateAndRounding& epilogue,
           const int32_t* row_sequences = nullptr) const {
    if (sequences.count == 0) return;
    FOVEAL_CHECK(sequences.count <= max_sequences_);
    const int cluster = cluster_for(sequences.count);
    auto* scratch = reinterpret_cast<float*>(context_.scratch());
    context_.launch(kernel_.function,
                    {.grid = dim3(cluster * head_sets_, max_splits(sequences.count, cluster)),
                     .block = dim3(kernel_.threads),
                     .cluster = static_cast<unsigned>(cluster)},
                    {.heads = heads_,
                     .tokens = tokens,
                     .sequences = sequences,
                     .cache = cache,
                     .rule = rule_,
                     .out = head_rows(out, heads_.size),
                     .cluster = cluster,
                     .target_splits = target_splits(cluster),
                     .split_values = scratch,
                     .split_totals = scratch + split_rows(sequences.count, cluster) * heads_.width,
                     .arrivals = reinterpret_cast<unsigned*>(arrivals_.get()),
                     .row_sequences = row_sequences,
                     .epilogue = epilogue});
  }

 private:
  /// How many clusters of a size the GPU holds at once.
  int count_resident(unsigned cluster) const {
    const auto* function = reinterpret_cast<const void*>(kernel_.function);
    int count = 0;
    if (cluster == 1) {
      check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&count, function, kernel_.threads, 0),
            "sizing a kernel");
      return count * context_.properties().multiProcessorCount;
    }
    cudaLaunchAttribute size{.id = cudaLaunchAttributeClusterDimension};
    size.val.clusterDim = {cluster, 1, 1};
    const cudaLaunchConfig_t config{
        .gridDim = dim3(cluster), .blockDim = dim3(kernel_.threads), .attrs = &size, .numAttrs = 1};
    check(cudaOccupancyMaxActiveClusters(&count, function, &config), "sizing a kernel");
    return count;
  }

  int resident(unsigned cluster) const { return resident_[std::countr_zero(cluster)]; }

  /// The largest cluster size with which every sequence runs at once. Clusters of more than two
  /// blocks cannot fill the GPU, so they serve only batches that need at most half of its SMs.
  int cluster_for(int sequences) const {
    const int sets = sequences * head_sets_;
    const int half_the_sms = context_.properties().multiProcessorCount / 2;
    int cluster = kDecodeCluster;
    while (cluster > 2 && sets * cluster > half_the_sms) cluster /= 2;
    while (cluster > 1 && sets > resident(cluster)) cluster /= 2;
    return cluster;
  }

  /// The splits that fill every slot for a block. With fewer, some SMs would get all the work.
  int target_splits(int cluster) const { return std::max(1, resident(cluster) / head_sets_); }

  /// An upper bound on the splits, since each sequence rounds its part of the target up.
  int max_splits(int sequences, int cluster) const {
    return target_splits(cluster) + sequences - 1;
  }
  size_t split_rows(int sequences, int cluster) const {
    return size_t{1} * max_splits(sequences, cluster) * heads_.query;
  }

  const Context& context_;
  HeadShape heads_;
  ScoreRule rule_;
  int max_sequences_;
  AttentionKernel<DecodeParams> kernel_;
  int head_sets_;
  std::array<int, std::bit_width(unsigned{kDecodeCluster})> resident_{};  // By log2 of the size.
  Buffer arrivals_;
};

class CudaPagedAttention final : public PagedAttention {
 public:
  CudaPagedAttention(Context& context, const RoundedInput& rounded, const Spec& spec)
      : rounded_(rounded),
        heads_(shape_of(spec.heads, paged_width_for(spec.heads.size), spec.source)),
        fp8_(spec.fp8_cache),
        key_scale_(scale_or_one(spec.key_scale)),
        value_scale_(scale_or_one(spec.value_scale)),
        rule_(score_rule(spec.scale * key_scale_, spec.soft_cap, spec.window_tokens,
                         spec.skips_first)),
        constants_(context, heads_, spec),
        decode_(context, heads_, rule_, spec.max_sequences, fp8_),
        prefill_(context, heads_, rule_, spec.max_tokens) {}

  size_t token_bytes() const override { return cache_bytes(heads_, 1) / (fp8_ ? 2 : 1); }

  void run(const DeviceBatch& batch, KvPages pages, Matrix qkv, Matrix out) const override {
    enqueue(batch, pages, qkv, out, {});
  }

  std::optional<Matrix> try_run_fused(const DeviceBatch& batch, KvPages pages, Matrix qkv,
                                      Matrix gates, Matrix out) const override {
    if (batch.only_caches || !holds_packs(out) || !holds_packs(gates) ||
        heads_.size % kChunkChannels != 0)
      return std::nullopt;
    const bool prefills = batch.decode_sequences < batch.sequences;
    const bool rounds = heads_.size == heads_.width && heads_.size % kScaleBlock == 0 &&
                        (!prefills || gates.data != nullptr || heads_.width == kFlashRoundingWidth);
    const GateAndRounding epilogue{head_rows(gates, heads_.size),
                                   rounds ? rounded_.place_for(out) : RoundedRows()};
    enqueue(batch, pages, qkv, out, epilogue);
    out.rounded = epilogue.rounded.values;
    return out;
  }

 private:
  void enqueue(const DeviceBatch& batch, KvPages pages, const Matrix& qkv, const Matrix& out,
               const GateAndRounding& epilogue) const {
    if (batch.tokens == 0) return;
    const NewTokens tokens = constants_.applied_to(qkv, batch.positions);
    const Cache cache{pages.base,     pages.page_stride, fp8_,
                      1 / key_scale_, 1 / value_scale_,  value_scale_};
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
    if (batch.verifies || batch.only_caches) {
      prefill_.stage(tokens, part(0, batch.sequences, batch.tokens), cache);
      if (batch.only_caches) return;
      decode_.run(tokens, part(0, batch.tokens, batch.tokens), cache, out, epilogue,
                  batch.token_sequences);
      return;
    }
    const int decoding = batch.decode_sequences;
    decode_.run(tokens, part(0, decoding, decoding), cache, out, epilogue);
    prefill_.run(tokens, part(decoding, batch.sequences, batch.tokens), batch.max_query_tokens,
                 cache, out, epilogue);
  }

  const RoundedInput& rounded_;
  HeadShape heads_;
  bool fp8_;
  float key_scale_;
  float value_scale_;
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
        heads_(shape_of(spec.heads, width_for(spec.heads.size))),
        pass_segments_(std::max(kMinPassSegments, spec.max_tokens / kBlockTokens)),
        constants_(context, heads_, spec),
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

std::unique_ptr<PagedAttention> make(const Resources& shared, const PagedAttention::Spec& spec) {
  return std::make_unique<CudaPagedAttention>(shared.context, shared.rounded, spec);
}

std::unique_ptr<SegmentAttention> make(const Resources& shared,
                                       const SegmentAttention::Spec& spec) {
  return std::make_unique<CudaSegmentAttention>(shared.context, spec);
}

}  // namespace foveal::cuda
