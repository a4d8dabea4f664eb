#pragma once

#include <array>

#include "ops/matrix.h"
#include "ops/op.h"
#include "ops/rows.h"

namespace foveal {

class Norm;

/// Rows of the activation type, and the norm that they go through. Absent if they have no data.
struct NormedRows {
  Matrix rows;
  const Norm* norm = nullptr;
};

/// All that happens between two branches of a layer that normalizes their outputs. In order:
///  1. If `beside` is present, both it and `branch` go through their norms and are summed.
///     Otherwise the norm of `branch` is ignored.
///  2. stream = scale × (stream + norm(that)), with the norm whose `join` is called.
///  3. Each of `reads` that is present gets the stream through its norm, or without one a copy.
/// The branches may be overwritten, and reads may lie over them. All norms are of one back end.
struct Junction {
  Matrix stream;  // float32
  NormedRows branch;
  NormedRows beside;
  float scale = 1;
  std::array<NormedRows, 3> reads;
};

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

  /// Returns the rows of the junction's first read, as `add_and_round` does.
  virtual Matrix join(const Junction& junction) const = 0;

 protected:
  /// `join` as separate ops. `run_rows` runs a row op on the same back end.
  template <class RunRows>
  Matrix join_in_steps(const Junction& junction, const RunRows& run_rows) const {
    const auto& [stream, branch, beside, scale, reads] = junction;
    if (beside.rows.data != nullptr) {
      branch.norm->run(branch.rows, branch.rows);
      beside.norm->run(beside.rows, beside.rows);
      run_rows(CopyRows{.from = beside.rows, .to = branch.rows, .count = stream.rows, .add = true});
    }
    run(branch.rows, branch.rows);
    run_rows(CopyRows{.from = branch.rows, .to = stream, .count = stream.rows, .add = true});
    if (scale != 1) run_rows(ScaleRows{.from = stream, .to = stream, .scale = scale});
    for (const auto& [rows, norm] : reads) {
      if (rows.data == nullptr) continue;
      norm != nullptr ? norm->run(stream, rows)
                      : run_rows(CopyRows{.from = stream, .to = rows, .count = stream.rows});
    }
    return reads[0].rows;
  }
};

struct Norm::Idle final : Norm {
  void run(Matrix, Matrix) const override {}
  void add_and_run(Matrix, Matrix, Matrix) const override {}
  Matrix join(const Junction& junction) const override { return junction.reads[0].rows; }
};

}  // namespace foveal
