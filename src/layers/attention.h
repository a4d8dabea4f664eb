#pragma once

#include <memory>
#include <optional>

#include "layers/branch.h"
#include "layers/loader.h"
#include "layers/shared_input_linear.h"

namespace foveal {

/// Causal self-attention from `q_proj`, `k_proj`, `v_proj` and `o_proj`. Ranks split it by head.
class Attention : public Branch {
 public:
  struct Config {
    int channels = 0;
    Heads heads;  // Of the whole model.
    float scale = 1;
    float soft_cap = 0;
    int window_tokens = 0;
    Rope rope;
    std::optional<float> head_norm_epsilon;  // Set if `q_norm` and `k_norm` normalize each head.
    float head_norm_offset = 0;              // Added to their weights.
    /// Each head of `q_proj` is followed by a gate, whose sigmoid multiplies the head's output.
    bool gated = false;
    bool input_bias = false;
    bool output_bias = false;
    bool skips_first = false;        // As in PagedAttention::Spec.
    bool normalizes_values = false;  // Each head, without weights, by `head_norm_epsilon`.
    bool keys_as_values = false;     // There is no `v_proj`; see KvSource.
    bool always_causal = false;      // Even within an image whose plan is bidirectional.
  };

  /// With an `owner`, an earlier layer with the same KV heads, window and rope, this one has no
  /// keys or values of its own and reads that one's cache.
  Attention(const Loader& in, const Config& config, const Attention* owner = nullptr);

  Partial run(const Step& step, Matrix normed) const override;

 private:
  Heads heads_;  // This rank's.
  bool gated_;
  bool always_causal_;
  KvSource source_;
  Weight key_scale_;  // Of an FP8 cache, for the layers that share it.
  Weight value_scale_;
  SharedInputLinear inputs_;
  std::unique_ptr<PagedAttention> attention_;
  std::unique_ptr<Linear> output_;
  int cache_slot_;
};

}  // namespace foveal
