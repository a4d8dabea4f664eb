#include "layers/attention.h"

namespace foveal {

Attention::Attention(const Loader& in, const Config& config) {
  const int size = config.heads.size;
  const Share queries = in.rank().share(config.heads.query, "attention heads");
  const Share keys = in.rank().share_or_copy(config.heads.key_value, "key and value heads");
  heads_ = {queries.count, keys.count, size};

  const auto input = [&](const char* name, int heads, Share share) {
    return (in / name)
        .projection({heads * size, config.channels}, config.input_bias)
        .outputs(share.times(size));
  };
  const Projection qkv = Projection::fused({input("q_proj", config.heads.query, queries),
                                            input("k_proj", config.heads.key_value, keys),
                                            input("v_proj", config.heads.key_value, keys)});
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
                            .max_sequences = limits.sequences,
                            .max_context = limits.context};
  if (config.head_norm_epsilon) {
    const auto norm = [&](const char* name) {
      return (in / name).norm_spec(Norm::Kind::kRms, size, *config.head_norm_epsilon,
                                   config.head_norm_offset);
    };
    spec.query_norm = norm("q_norm");
    spec.key_norm = norm("k_norm");
  }

  qkv_ = in.linear(qkv, limits.tokens);
  attention_ = in.backend().make_attention(spec);
  output_ = in.linear(output, limits.tokens);
  cache_slot_ =
      in.claim_cache({.kind = config.window_tokens > 0 ? CacheKind::kWindow : CacheKind::kFull,
                      .window_tokens = config.window_tokens,
                      .token_bytes = attention_->token_bytes()});
}

Partial Attention::run(const Step& step, Matrix normed) const {
  const Workspace::Scope scope(step.workspace);
  const Matrix qkv =
      step.workspace.activations(normed.rows, (heads_.query + 2 * heads_.key_value) * heads_.size);
  const Matrix attended = step.workspace.activations(normed.rows, heads_.query * heads_.size);
  qkv_->run(normed, qkv);
  attention_->run(step.batch, step.cache.attention_pages(cache_slot_), qkv, attended);
  output_->run(attended, normed);
  return {normed};
}

}  // namespace foveal
