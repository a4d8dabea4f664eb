#pragma once

#include <cstdint>

#include "base/types.h"
#include "ops/matrix.h"
#include "ops/op.h"

namespace foveal {

/// The quick GELU is x × sigmoid(1.702 x).
enum class Activation { kNone, kSilu, kGeluTanh, kGeluExact, kGeluQuick };

inline std::string remark(Activation activation) {
  constexpr const char* kNames[] = {"", "SiLU", "tanh GELU", "GELU", "quick GELU"};
  return remark(activation != Activation::kNone, kNames[static_cast<int>(activation)]);
}

inline std::string remark(const WeightFormat& format) {
  return remark(format.quantized(), format.describe());
}

/// A GEMM with its epilogue: out = activation(in × weightᵀ + bias), summed in float32.
class Linear : public Op {
 public:
  struct Spec {
    Weight weight;  // [outputs, inputs]. If quantized, it stays so in memory.
    Weight bias;    // One value for each row of the weight, in any shape; or absent.
    Activation activation = Activation::kNone;
    /// The weight is a gate above an equally tall up projection, and
    /// out = activation(gate) × up, which is half as wide.
    bool gated = false;
    int max_rows = 0;  // The most rows that `run` will be given.

    using Interface = Linear;
    bool operator==(const Spec&) const = default;
    std::vector<Weight> weights() const { return {weight, bias}; }
    std::string describe() const {
      return concat("linear ", weight.cols(), " to ", weight.rows() / (gated ? 2 : 1),
                    remark(weight.format()), remark(!bias.empty(), "bias"), remark(gated, "gated"),
                    remark(activation));
    }
  };

  /// `in` has the activation type; `out` has that or float32.
  virtual void run(Matrix in, Matrix out) const = 0;

  /// out = next(this(in)), where `next` is an op of the same back end. `inner` has the shape of
  /// this op's output, and is left with no meaningful values.
  virtual void run_through(const Linear& next, Matrix in, Matrix inner, Matrix out) const {
    run(in, inner);
    next.run(inner, out);
  }
};

/// Looks tokens up in a table: out[i] = scale × table[token i - first_id].
class Embedding : public Op {
 public:
  struct Spec {
    Weight table;                  // [ids, channels]; absent when tied.
    const Linear* tied = nullptr;  // An ungated op of this back end whose weight is the table.
    TokenId first_id = 0;          // Tokens outside this rank's shard give zeros.
    float scale = 1;

    using Interface = Embedding;
    bool operator==(const Spec&) const = default;
    std::vector<Weight> weights() const { return {table}; }
    std::string describe() const {
      return concat("embedding of ", table.rows(), " tokens in ", table.cols());
    }
  };
  struct Idle;

  /// Token i is `ids[i]`, or `latest[-1 - ids[i]]` where that is negative: a token that an earlier
  /// step sampled and the host has not seen yet. Both are on the device. `out` is float32.
  virtual void run(const TokenId* ids, const TokenId* latest, Matrix out) const = 0;
};

struct Embedding::Idle final : Embedding {
  void run(const TokenId*, const TokenId*, Matrix) const override {}
};

}  // namespace foveal
