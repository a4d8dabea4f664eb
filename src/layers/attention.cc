#include "layers/attention.h"

namespace foveal {

namespace {

/// Selects some heads of a gated `q_proj`: their queries (`half` 0) or their gates (`half` 1).
Projection half_of_each_head(const Projection& whole, Shard heads, int size, int half) {
  std::vector<Projection> halves;
  halves.reserve(heads.count);
  for (int head = heads.first; head < heads.first + heads.count; ++head) {
    halves.push_back(whole.outputs({(2 * head + half) * size, size}));
  }
  return Projection::fused(halves);
}

/// Queries, keys, values, then any gates.
std::vector<Projection> load_attention_inputs(const Loader& in, const Attention::Config& config,
                                              Shard queries, Shard keys) {
  const int size = config.heads.size;
  const auto whole = [&](const char* name, int heads) {
    return (in / name).projection({heads * size, config.channels}, config.input_bias);
  };
  const Projection query = whole("q_proj", config.heads.query * (config.gated ? 2 : 1));
  const Projection key = whole("k_proj", config.heads.key_value).outputs(keys.times(size));
  const Projection value = whole("v_proj", config.heads.key_value).outputs(keys.times(size));
  if (!config.gated) return {query.outputs(queries.times(size)), key, value};
  return {half_of_each_head(query, queries, size, 0), key, value,
          half_of_each_head(query, queries, size, 1)};
}

}  // namespace

Attention::Attention(const Loader& in, const Config& config) : gated_(config.gated) {
  const int size = config.heads.size;
  const Shard queries = in.rank().shard(config.heads.query, "attention heads");
  const Shard keys = in.rank().shard_or_copy(config.heads.key_value, "key and value heads");
  heads_ = {queries.count, keys.count, size};

  const Projection output =
      (in / "o_proj")
          .projection({config.channels, config.heads.query * size}, config.output_bias)
          .inputs(queries.times(size), in.rank());

  const PassLimits& limits = in.limits();
  PagedAttention::Spec spec{.heads = heads_,
                            .scale = config.scale,
                            .soft_cap = config.soft_cap,
                            .window_tokens = config.window_tokens,
                            .rope = config.rope,
                            .max_tokens = limits.tokens,
                            .max_sequences = limits.batch_sequences(),
                            .max_context = limits.context,
                            .fp8_cache = in.fp8_cache()};
  if (spec.fp8_cache) {
    spec.key_scale = in.cache_scale({"k_scale", "k_proj.k_scale", "attn.k_scale", "kv_scale"});
    spec.value_scale = in.cache_scale({"v_scale", "v_proj.v_scale", "attn.v_scale", "kv_scale"});
  }
  spec.skips_first = config.skips_first;
  if (config.head_norm_epsilon) {
    const auto norm = [&](const char* name) {
      return (in / name).norm_spec(Norm::Kind::kRms, size, *config.head_norm_epsilon,
                                   config.head_norm_offset);
    };
    spec.query_norm = norm("q_norm");
    spec.key_norm = norm("k_norm");
  }

  inputs_ = SharedInputLinear(in, load_attention_inputs(in, config, queries, keys), limits.tokens);
  attention_ = in.backend().make<PagedAttention>(spec);
  output_ = in.linear(output, limits.tokens);
  cache_slot_ =
      in.claim_cache({.kind = config.window_tokens > 0 ? CacheKind::kWindow : CacheKind::kFull,
                      .window_tokens = config.window_tokens,
                      .token_bytes = attention_->token_bytes()});
}

Partial Attention::run(const Step& step, Matrix normed) const {
  const Workspace::Scope scope(step.workspace);
  const int queries = heads_.query * heads_.size;
  const int qkv = queries + 2 * heads_.key_value * heads_.size;
  const Matrix inputs = step.workspace.activations(normed.rows, gated_ ? qkv + queries : qkv);
  const Matrix attended = step.workspace.activations(normed.rows, queries);
  inputs_.run(normed, inputs);
  const KvPages pages = step.cache.attention_pages(cache_slot_);
  const Matrix heads = inputs.col_range(0, qkv);
  const Matrix gates = gated_ ? inputs.col_range(qkv, queries) : Matrix{};
  const auto fused = attention_->try_run_fused(step.batch, pages, heads, gates, attended);
  if (!fused) {
    attention_->run(step.batch, pages, heads, attended);
    if (step.batch.only_caches) return {normed};
    if (gated_) step.workspace.backend().run(GateRows{.gates = gates, .to = attended});
  }
  output_->run(fused.value_or(attended), normed);
  return {normed};
}

}  // namespace foveal
