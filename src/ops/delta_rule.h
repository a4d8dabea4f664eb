#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/batch.h"
#include "ops/matrix.h"
#include "ops/norm.h"

namespace foveal {

inline constexpr int kMaxDeltaHeadSize = 256;

/// Where a recurrent layer's state lies. Piece p of a sequence is at
/// base + table[places[p].page] × page_stride + places[p].offset, where `table` is the sequence's
/// page table in `group`. A sequence whose new tokens start at index 0 finds garbage there, NaN
/// included, and starts from zeros. Padding sequences all share kScratchPage.
struct StatePages {
  struct Place {
    int32_t page;
    uint32_t offset;  // A multiple of 256.
  };

  std::byte* base = nullptr;
  size_t page_stride = 0;
  int group = 0;
  const Place* places = nullptr;  // [pieces], on the device.
};

/// Gated DeltaNet, between its input and output projections. For each token, in order:
///  1. q, k and v pass through a causal convolution of each channel, then SiLU.
///  2. Each head of q and k is divided by sqrt(its sum of squares + 1e-6), and q by sqrt(key_size).
///  3. For value head h, which uses key head h / (value_heads / key_heads), with a float32 state S
///     of [key_size, value_size], beta = sigmoid(b), and
///     decay = exp(-exp(decay_log[h]) × softplus(a + step_bias[h])):
///       S = decay × S;  S += k (beta × (v - Sᵀk))ᵀ;  o = Sᵀq.
///  4. out = output_norm(o) × SiLU(z), for each head.
class DeltaRule : public Op {
 public:
  struct Spec {
    int key_heads = 0;
    int value_heads = 0;
    int key_size = 0;  // Any sizes up to 256 are valid; 128 is also fast.
    int value_size = 0;
    Weight convolution;  // [q, k and v channels, taps]; the last tap takes the token itself.
    Weight decay_log;    // These two have a value for each value head, and stay float32.
    Weight step_bias;
    Norm::Spec output_norm;  // An RMS norm of value_size channels.
    int max_tokens = 0;
    int max_sequences = 0;
    int max_decode_tokens = 1;  // The most new tokens of a decoding sequence; up to 16.

    using Interface = DeltaRule;
    bool operator==(const Spec&) const = default;
    std::vector<Weight> weights() const { return {convolution}; }
    std::string describe() const {
      return concat("delta rule, ", value_heads, "/", key_heads, " heads of ", key_size, "x",
                    value_size, ", ", convolution.cols(), " taps");
    }
  };
  struct Idle;

  /// All have the activation type, and the op may overwrite them.
  struct Inputs {
    Matrix qkv;  // All query heads, all key heads, then all value heads.
    Matrix z;    // [tokens, value_heads × value_size]
    Matrix b;    // [tokens, value_heads]
    Matrix a;    // [tokens, value_heads]
  };

  /// The bytes of one piece: a sequence's state for one value head, with its part of the
  /// convolution's last inputs. The op chooses the layout.
  virtual size_t piece_bytes() const = 0;

  virtual void run(const DeviceBatch& batch, StatePages pages, const Inputs& inputs,
                   Matrix out) const = 0;

  /// As `run`, and returns `out` as `Norm::add_and_round` does.
  virtual Matrix run_and_round(const DeviceBatch& batch, StatePages pages, const Inputs& inputs,
                               Matrix out) const {
    run(batch, pages, inputs, out);
    return out;
  }
};

struct DeltaRule::Idle final : DeltaRule {
  size_t piece_bytes() const override { return 1; }
  void run(const DeviceBatch&, StatePages, const Inputs&, Matrix) const override {}
};

}  // namespace foveal
