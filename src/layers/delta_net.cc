#include "layers/delta_net.h"

namespace foveal {

DeltaNet::DeltaNet(const Loader& in, const Config& config) {
  const Shard key_heads = in.rank().shard(config.key_heads, "DeltaNet key heads");
  const Shard value_heads = key_heads.times(config.value_heads / config.key_heads);
  const Shard keys = key_heads.times(config.key_size);
  const Shard values = value_heads.times(config.value_size);
  value_heads_ = value_heads.count;
  value_channels_ = values.count;
  mixed_channels_ = 2 * keys.count + values.count;

  const int all_keys = config.key_heads * config.key_size;
  const int all_values = config.value_heads * config.value_size;
  const int all_mixed = 2 * all_keys + all_values;
  const auto shard_of_mixed = [&](const Projection& whole) {
    return Projection::fused({whole.outputs(keys),
                              whole.outputs({all_keys + keys.first, keys.count}),
                              whole.outputs({2 * all_keys + values.first, values.count})});
  };
  const auto rate = [&](const char* name) {
    return Projection{(in / name).weight({config.value_heads, config.channels})}.outputs(
        value_heads);
  };
  const auto per_head = [&](const char* name) {
    return in.vector(name, config.value_heads).col_range(value_heads.first, value_heads.count);
  };

  const int tokens = in.limits().tokens;
  // The rates (b and a) are too few rows to gain by staying quantized.
  inputs_ = SharedInputLinear(
      in,
      {shard_of_mixed((in / "in_proj_qkv").projection({all_mixed, config.channels}, false)),
       (in / "in_proj_z").projection({all_values, config.channels}, false).outputs(values),
       rate("in_proj_b"), rate("in_proj_a")},
      tokens);
  rule_ = in.backend().make<DeltaRule>(
      {.key_heads = key_heads.count,
       .value_heads = value_heads.count,
       .key_size = config.key_size,
       .value_size = config.value_size,
       .convolution = shard_of_mixed({(in / "conv1d").weight({all_mixed, 1, config.taps})}).weight,
       .decay_log = per_head("A_log"),
       .step_bias = per_head("dt_bias"),
       .output_norm =
           (in / "norm").norm_spec(Norm::Kind::kRms, config.value_size, config.norm_epsilon),
       .max_tokens = tokens,
       .max_sequences = in.limits().batch_sequences(),
       .max_decode_tokens = in.limits().decode_tokens});
  output_ = in.linear(
      (in / "out_proj").projection({config.channels, all_values}, false).inputs(values, in.rank()),
      tokens);
  cache_slot_ = in.claim_cache(
      {.kind = CacheKind::kRecurrent, .pieces = value_heads_, .piece_bytes = rule_->piece_bytes()});
}

Partial DeltaNet::run(const Step& step, Matrix normed) const {
  const Workspace::Scope scope(step.workspace);
  const int first_rate = mixed_channels_ + value_channels_;
  const Matrix all = step.workspace.activations(normed.rows, first_rate + 2 * value_heads_);
  const Matrix mixed = step.workspace.activations(normed.rows, value_channels_);
  inputs_.run(normed, all);
  const Matrix rounded =
      rule_->run_and_round(step.batch, step.cache.state_pages(cache_slot_),
                           {.qkv = all.col_range(0, mixed_channels_),
                            .z = all.col_range(mixed_channels_, value_channels_),
                            .b = all.col_range(first_rate, value_heads_),
                            .a = all.col_range(first_rate + value_heads_, value_heads_)},
                           mixed);
  output_->run(rounded, normed);
  return {normed};
}

}  // namespace foveal
