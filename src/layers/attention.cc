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
                                              Shard queries, Shard keys, KvSource source) {
  const int size = config.heads.size;
  const auto whole = [&](const char* name, int heads) {
    return (in / name).projection({heads * size, config.channels}, config.input_bias);
  };
  const Projection query = whole("q_proj", config.heads.query * (config.gated ? 2 : 1));
  std::vector<Projection> parts{config.gated ? half_of_each_head(query, queries, size, 0)
                                             : query.outputs(queries.times(size))};
  const auto add = [&](const char* name) {
    parts.push_back(whole(name, config.heads.key_value).outputs(keys.times(size)));
  };
  if (source != KvSource::kShared) add("k_proj");
  if (source == KvSource::kOwn) add("v_proj");
  if (config.gated) parts.push_back(half_of_each_head(query, queries, size, 1));
  return parts;
}

}  // namespace

Attention::Attention(const Loader& in, const Config& config, const Attention* owner)
    : gated_(config.gated),
      always_causal_(config.always_causal),
      source_(owner != nullptr        ? KvSource::kShared
              : config.keys_as_values ? KvSource::kKeysAsValues
                                      : KvSource::kOwn) {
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
                            .fp8_cache = in.fp8_cache(),
                            .source = source_};
  if (owner != nullptr) {
    spec.key_scale = owner->key_scale_;
    spec.value_scale = owner->value_scale_;
  } else if (spec.fp8_cache) {
    spec.key_scale = key_scale_ =
        in.cache_scale({"k_scale", "k_proj.k_scale", "attn.k_scale", "kv_scale"});
    spec.value_scale = value_scale_ =
        in.cache_scale({"v_scale", "v_proj.v_scale", "attn.v_scale", "kv_scale"});
  }
  spec.skips_first = config.skips_first;
  if (config.head_norm_epsilon) {
    const auto norm = [&](const char* name) {
      return (in / name).norm_spec(Norm::Kind::kRms, size, *config.head_norm_epsilon,
                                   config.head_norm_offset);
    };
    spec.query_norm = norm("q_norm");
    if (owner == nullptr) spec.key_norm = norm("k_norm");
    if (owner == nullptr && config.normalizes_values) {
      spec.value_norm = weightless_norm(size, *config.head_norm_epsilon);
    }
  }

  inputs_ = SharedInputLinear(in, load_attention_inputs(in, config, queries, keys, source_),
                              limits.tokens);
  attention_ = in.backend().make<PagedAttention>(spec);
  output_ = in.linear(output, limits.tokens);
  cache_slot_ = owner != nullptr
                    ? owner->cache_slot_
                    : in.claim_cache(
                          {.kind = config.window_tokens > 0 ? CacheKind::kWindow : CacheKind::kFull,
                           .window_tokens = config.window_tokens,
                           .token_bytes = attention_->token_bytes()});
}

Partial Attention::run(const Step& step, Matrix normed) const {
  const Workspace::Scope scope(step.workspace);
  const int queries = heads_.query * heads_.size;
  const int qkv = qkv_channels(heads_, source_);
  const Matrix inputs = step.workspace.activations(normed.rows, gated_ ? qkv + queries : qkv);
  const Matrix attended = step.workspace.activations(normed.rows, queries);
  inputs_.run(normed, inputs);
  const KvPages pages = step.cache.attention_pages(cache_slot_);
  const Matrix heads = inputs.col_range(0, qkv);
  const Matrix gates = gated_ ? inputs.col_range(qkv, queries) : Matrix{};
  DeviceBatch batch = step.batch;
  if (always_causal_) batch.last_visible = batch.token_indices;
  const auto fused = attention_->try_run_fused(batch, pages, heads, gates, attended);
  if (!fused) {
    attention_->run(batch, pages, heads, attended);
    if (step.batch.only_caches) return {normed};
    if (gated_) step.workspace.backend().run(GateRows{.gates = gates, .to = attended});
  }
  output_->run(fused.value_or(attended), normed);
  return {normed};
}

}  // namespace foveal
