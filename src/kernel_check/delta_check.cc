#include <array>
#include <cmath>

#include "kernel_check/op_check.h"
#include "kernel_check/token_stream.h"

namespace foveal::kernel_check {
namespace {

constexpr int kDeltaSequences = 3;

/// The number of new tokens of each sequence in one step. A GPU scans prompts in chunks of 64.
using DeltaStep = std::array<int, kDeltaSequences>;
using DeltaScript = std::array<DeltaStep, 5>;
constexpr DeltaScript kWholeScript{{{131, 0, 0}, {1, 70, 5}, {1, 1, 66}, {1, 1, 1}, {1, 0, 0}}};
constexpr DeltaScript kBriefScript{{{21, 0, 0}, {1, 9, 2}, {1, 1, 6}, {1, 1, 1}, {1, 0, 0}}};

/// The length of the first sequence, which is the longest.
int tokens_of(const DeltaScript& script) {
  int tokens = 0;
  for (const DeltaStep& step : script) tokens += step.front();
  return tokens;
}

/// `inputs` has the columns of qkv, z, b and a. Steps are cut down to the spec's bounds.
void run_delta_steps(CheckContext& context, const DeltaRule::Spec& spec, Matrix inputs,
                     std::span<const DeltaStep> steps) {
  const std::unique_ptr<DeltaRule> op = context.backend().make<DeltaRule>(spec);
  context.backend().finish_loading();
  const size_t piece_bytes = round_up<size_t>(op->piece_bytes(), 256);
  std::vector<StatePages::Place> places(spec.value_heads);
  for (size_t head = 0; head < places.size(); ++head) places[head].offset = head * piece_bytes;
  const size_t page_bytes = piece_bytes * spec.value_heads;
  const StatePages pages{.base = context.take(page_bytes * (1 + kDeltaSequences)),
                         .page_stride = page_bytes,
                         .places = context.upload(places)};

  const int values = spec.value_heads * spec.value_size;
  const int qkv = 2 * spec.key_heads * spec.key_size + values;
  const auto run = [&](const DeviceBatch& batch, Matrix in, Matrix out) {
    op->run(batch, pages,
            {.qkv = in.col_range(0, qkv),
             .z = in.col_range(qkv, values),
             .b = in.col_range(qkv + values, spec.value_heads),
             .a = in.col_range(qkv + values + spec.value_heads, spec.value_heads)},
            out);
  };
  const TokenStream stream{.inputs = inputs,
                           .in_buffer = context.matrix(inputs.rows, inputs.cols, inputs.dtype),
                           .out_buffer = context.matrix(inputs.rows, values, inputs.dtype)};
  DeltaStep lengths{};
  for (const DeltaStep& step : steps) {
    std::vector<Chunk> chunks;
    int buffer = spec.max_tokens;
    for (int i = 0; i < std::min(kDeltaSequences, spec.max_sequences); ++i) {
      const int count = std::min({step[i], buffer, inputs.rows - lengths[i]});
      if (count == 0) continue;
      chunks.push_back({lengths[i], count, {kDeltaSequences - i}});
      lengths[i] += count;
      buffer -= count;
    }
    stream.step(context, chunks, run);
  }
  if (spec.max_decode_tokens == 1 || steps.size() == 1 || lengths[1] == 0) return;
  // The second sequence verifies drafts twice, and keeps only one.
  for (int first = lengths[1]; first <= lengths[1] + 2; first += 2) {
    const int count = std::min({spec.max_decode_tokens, spec.max_tokens, inputs.rows - first});
    if (count < 2) break;
    const Chunk chunk{first, count, {kDeltaSequences - 1}};
    stream.step(context, {&chunk, 1}, run, /*verifies=*/true);
  }
}

}  // namespace

OpCheck make_check(const DeltaRule::Spec& spec, const Setting& setting) {
  const HeadTiling heads(spec.value_heads, spec.key_heads);
  const DeltaScript& script = setting.whole ? kWholeScript : kBriefScript;
  const int tokens = tokens_of(script);

  DeltaRule::Spec distinct = spec;
  distinct.key_heads = heads.distinct_shared_heads();
  distinct.value_heads = heads.distinct_heads();
  distinct.max_tokens = tokens;
  Tiling columns;
  int channels = 0;
  const auto add = [&](const Tiling& more, int distinct_channels) {
    append(columns, more, channels);
    channels += distinct_channels;
  };
  const int keys = distinct.key_heads * spec.key_size;
  const int values = distinct.value_heads * spec.value_size;
  add(heads.shared_heads(spec.key_size), keys);
  add(heads.shared_heads(spec.key_size), keys);
  add(heads.heads(spec.value_size), values);
  distinct.convolution = gemm_weight(1, channels, static_cast<int>(spec.convolution.cols()));
  // A slow decay, so that the state counts for dozens of tokens.
  distinct.decay_log = random_weight(2, distinct.value_heads, 1, -3, 1);
  distinct.step_bias = random_weight(3, distinct.value_heads, 1, 0, 1);
  distinct.output_norm = with_random_parameters(spec.output_norm, 4);

  DeltaRule::Spec whole = spec;
  whole.convolution = tiled(distinct.convolution, columns);
  whole.decay_log = tiled(distinct.decay_log, heads.heads(1));
  whole.step_bias = tiled(distinct.step_bias, heads.heads(1));
  whole.output_norm = distinct.output_norm;
  add(heads.heads(spec.value_size), values);
  add(heads.heads(1), distinct.value_heads);
  add(heads.heads(1), distinct.value_heads);

  const auto inputs = [=](CheckContext& context, const Tiling& tiling) {
    return context.matrix(random_table(5, tokens, channels, setting.activation_type),
                          context.activation_type(), tiling);
  };
  const auto expect = [=](CheckContext& context) {
    const DeltaStep all{tokens};
    run_delta_steps(context, distinct, inputs(context, {}), {&all, 1});
  };
  const auto run = [=](CheckContext& context) {
    run_delta_steps(context, whole, inputs(context, columns), script);
  };
  // On tensor cores an output passes about six roundings, and a norm that may magnify them.
  return {expect, run, Tolerance::of(6, setting.activation_type), heads.heads(spec.value_size)};
}

}  // namespace foveal::kernel_check
