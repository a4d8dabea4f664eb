#include <algorithm>
#include <vector>

#include "backends/cuda/delta/kernels.h"
#include "backends/cuda/op_factory.h"
#include "base/error.h"

namespace foveal::cuda {
namespace {

/// A decode step stores the state once in so many tokens. A longer log costs more to read than it
/// saves.
constexpr int kSettleTokens = 6;

bool rows_start_on_16_bytes(const Matrix& matrix) {
  return reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 && matrix.stride % 8 == 0;
}

/// The most chunks that so many sequences, of so many new tokens together, are cut into.
int most_delta_chunks(int tokens, int sequences) {
  return ceil_div(tokens, kDeltaChunk) + sequences - 1;
}

int log_tokens(const DeltaRule::Spec& spec) {
  return std::max(kSettleTokens, spec.max_decode_tokens);
}

class CudaDeltaRule final : public DeltaRule {
 public:
  CudaDeltaRule(Context& context, const RoundedInput& rounded, const Spec& spec)
      : context_(context),
        rounded_(rounded),
        max_tokens_(spec.max_tokens),
        max_sequences_(spec.max_sequences),
        fast_(spec.key_size == kDeltaHead && spec.value_size == kDeltaHead &&
              spec.convolution.cols() == kDeltaTaps),
        general_(delta_general_kernel()),
        step_(delta_step_kernel(context.dtype(), log_tokens(spec), spec.max_decode_tokens)),
        prepare_(delta_prepare_kernel(context.dtype())),
        scan_((context.hopper() ? delta_scan_sm90_kernel : delta_scan_kernel)(context.dtype())),
        finish_(delta_finish_kernel(context.dtype())) {
    FOVEAL_CHECK(spec.key_size <= kLargestDeltaHead && spec.value_size <= kLargestDeltaHead);
    FOVEAL_CHECK(spec.key_heads >= 1 && spec.value_heads % spec.key_heads == 0);
    FOVEAL_CHECK(spec.output_norm.kind == Norm::Kind::kRms && spec.output_norm.bias.empty());
    FOVEAL_CHECK(spec.max_decode_tokens >= 1 && spec.max_decode_tokens <= kMaxDeltaDecodeTokens);
    const auto taps = static_cast<int>(spec.convolution.cols());
    std::vector<float> norm_weight = spec.output_norm.weight.to_floats(context.dtype());
    for (float& weight : norm_weight) weight += spec.output_norm.weight_offset;
    layer_ = {.key_heads = spec.key_heads,
              .value_heads = spec.value_heads,
              .group = spec.value_heads / spec.key_heads,
              .key_size = spec.key_size,
              .value_size = spec.value_size,
              .taps = taps,
              .convolution = keep(context, spec.convolution.to_floats(context.dtype())),
              .decay_log = keep(context, spec.decay_log.to_floats(DType::kFloat32)),
              .step_bias = keep(context, spec.step_bias.to_floats(DType::kFloat32)),
              .norm_weight = keep(context, norm_weight),
              .norm_epsilon = spec.output_norm.epsilon,
              .settle_tokens = kSettleTokens,
              .log_tokens = log_tokens(spec),
              .ring_tokens = std::max(taps - 1, 1) + spec.max_decode_tokens - 1};

    context.prepare(general_.function);
    if (!fast_) return;
    for (const DeltaKernel& kernel : {step_, prepare_, spread_out(scan_), finish_}) {
      context.prepare(kernel.function, kernel.shared_bytes);
    }
    const int sequences = std::clamp(max_sequences_, 1, kDeltaPassSequences);
    context.reserve_scratch(
        most_delta_chunks(max_tokens_, sequences) *
        (spec.key_heads * sizeof(ChunkKeys) + spec.value_heads * sizeof(ChunkMixing)));
  }

  size_t piece_bytes() const override { return layer_.piece_bytes(); }

  void run(const DeviceBatch& batch, StatePages pages, const Inputs& inputs,
           Matrix out) const override {
    enqueue(batch, pages, inputs, out, {});
  }

  Matrix run_and_round(const DeviceBatch& batch, StatePages pages, const Inputs& inputs,
                       Matrix out) const override {
    const bool rounds = context_.hopper() && suits_chunks(inputs, out);
    const RoundedRows rounded = rounds ? rounded_.place_for(out) : RoundedRows();
    enqueue(batch, pages, inputs, out, rounded);
    out.rounded = rounded.values;
    return out;
  }

 private:
  bool suits_chunks(const Inputs& inputs, const Matrix& out) const {
    return fast_ && rows_start_on_16_bytes(inputs.qkv) && rows_start_on_16_bytes(inputs.z) &&
           rows_start_on_16_bytes(out);
  }

  void enqueue(const DeviceBatch& batch, StatePages pages, const Inputs& inputs, const Matrix& out,
               const RoundedRows& rounded) const {
    if (batch.tokens == 0) return;
    FOVEAL_CHECK(batch.tokens <= max_tokens_ && batch.sequences <= max_sequences_);
    DeltaParams params{.layer = layer_,
                       .batch = batch,
                       .pages = pages,
                       .in = inputs,
                       .out = out,
                       .rounded = rounded,
                       .first_prompt_row = batch.verifies ? batch.tokens : batch.decode_sequences,
                       .sms = context_.properties().multiProcessorCount};
    if (fast_) {
      launch(step_, dim3(layer_.value_heads, batch.decode_sequences), params);
      params.first_sequence = batch.decode_sequences;
    }
    if (suits_chunks(inputs, out)) {
      run_chunks(params);
    } else {
      launch(general_, dim3(layer_.value_heads, batch.sequences - params.first_sequence), params);
    }
  }

  const float* keep(Context& context, const std::vector<float>& values) {
    constants_.push_back(context.upload_constant(values.data(), values.size() * sizeof(float)));
    return reinterpret_cast<const float*>(constants_.back().get());
  }

  void launch(const DeltaKernel& kernel, dim3 grid, const DeltaParams& params) const {
    context_.launch(kernel.function,
                    {grid, dim3(kernel.threads), kernel.shared_bytes, kernel.cluster}, params);
  }

  /// `kernel`, with so much shared memory that each block gets an SM to itself. Blocks that start
  /// early would otherwise pair up on the first SMs to fall free.
  DeltaKernel spread_out(DeltaKernel kernel) const {
    kernel.shared_bytes =
        std::max(kernel.shared_bytes, context_.properties().sharedMemPerMultiprocessor / 2 + 1);
    return kernel;
  }

  /// Runs the chunked kernels on the sequences after the decoding ones.
  void run_chunks(DeltaParams params) const {
    const DeviceBatch& batch = params.batch;
    const int tokens = batch.tokens - params.first_prompt_row;
    const bool fused = context_.hopper();  // The scan convolves v, and finishes the outputs.
    for (; params.first_sequence < batch.sequences; params.first_sequence += params.sequences) {
      params.sequences = std::min(kDeltaPassSequences, batch.sequences - params.first_sequence);
      const int chunks = std::min(most_delta_chunks(tokens, params.sequences),
                                  params.sequences * ceil_div(batch.max_query_tokens, kDeltaChunk));
      params.keys = reinterpret_cast<ChunkKeys*>(context_.scratch());
      params.mixing = reinterpret_cast<ChunkMixing*>(params.keys + chunks * layer_.key_heads);
      launch(prepare_, dim3(layer_.key_heads + (fused ? 0 : layer_.value_heads), chunks), params);
      const int blocks = layer_.value_heads * kDeltaSlices;
      const bool few = blocks * params.sequences <= context_.properties().multiProcessorCount;
      launch(few ? spread_out(scan_) : scan_, dim3(blocks, params.sequences), params);
    }
    if (!fused)
      launch(finish_, dim3(ceil_div(tokens * layer_.value_heads, kDeltaFinishHeads)), params);
  }

  const Context& context_;
  const RoundedInput& rounded_;
  int max_tokens_;
  int max_sequences_;
  bool fast_;
  DeltaKernel general_;
  DeltaKernel step_;
  DeltaKernel prepare_;
  DeltaKernel scan_;
  DeltaKernel finish_;
  std::vector<Buffer> constants_;
  DeltaLayer layer_;
};

}  // namespace

std::unique_ptr<DeltaRule> make(const Resources& shared, const DeltaRule::Spec& spec) {
  return std::make_unique<CudaDeltaRule>(shared.context, shared.rounded, spec);
}

}  // namespace foveal::cuda
