#pragma once

#include "ops/matrix.h"
#include "ops/op.h"

namespace foveal {

/// Normalizes each row in float32, then multiplies by (weight + weight_offset) and adds the bias.
class Norm : public Op {
 public:
  enum class Kind { kRms, kLayer };

  struct Spec {
    Kind kind = Kind::kRms;
    Weight weight;  // [1, channels]
    Weight bias;    // [1, channels], or absent.
    float epsilon = 1e-6f;
    float weight_offset = 0;

    using Interface = Norm;
    bool operator==(const Spec&) const = default;
    std::vector<Weight> weights() const { return {weight, bias}; }
    std::string describe() const {
      return concat(kind == Kind::kRms ? "RMS" : "layer", " norm of ", weight.size(),
                    remark(weight_offset != 0, "offset"));
    }
  };
  struct Idle;

  /// `in` is float32 or has the activation type; `out` has the activation type, and may be `in`.
  virtual void run(Matrix in, Matrix out) const = 0;

  /// stream += branch, then out = norm(stream). The stream is float32; `branch` and `out` have the
  /// activation type, and may be the same memory.
  virtual void add_and_run(Matrix stream, Matrix branch, Matrix out) const = 0;

  /// As `add_and_run`, where `branch` may be absent, for an `out` that a GEMM with FP8 activations
  /// reads next. Returns `out`, with `Matrix::rounded` set if the back end did that rounding too.
  /// Only the first op with FP8 activations that runs afterwards may be given the result.
  virtual Matrix add_and_round(Matrix stream, Matrix branch, Matrix out) const {
    branch.data != nullptr ? add_and_run(stream, branch, out) : run(stream, out);
    return out;
  }

  /// stream += first(branch), then out = norm(stream). It may overwrite `branch`. `first` is an op
  /// of the same back end.
  virtual void add_normed_and_run(Matrix stream, const Norm& first, Matrix branch,
                                  Matrix out) const {
    first.run(branch, branch);
    add_and_run(stream, branch, out);
  }
};

struct Norm::Idle final : Norm {
  void run(Matrix, Matrix) const override {}
  void add_and_run(Matrix, Matrix, Matrix) const override {}
};

}  // namespace foveal
