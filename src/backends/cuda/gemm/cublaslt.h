#pragma once

#include <memory>
#include <set>
#include <tuple>
#include <vector>

#include "backends/cuda/gemm/grouped.h"

namespace foveal::cuda {

/// A Linear::Spec whose weights are on the GPU, in the model's type.
struct LinearLayer {
  DeviceWeight weight;
  DeviceWeight bias;
  Activation activation = Activation::kNone;
  bool gated = false;
  int max_rows = 0;

  int outputs() const { return weight.matrix.rows / (gated ? 2 : 1); }
  GroupedGemm gemm(Matrix in, Matrix out) const {
    return {.weights = {.values = weight.matrix.data, .cols = weight.matrix.cols},
            .epilogue = {bias.matrix, activation, gated},
            .in = in,
            .out = out};
  }
};

/// Runs a Linear of any shape and alignment through cuBLASLt. A back end has one, which holds the
/// library's handle, its workspace, and the algorithms that it chose for recent shapes.
class CublasLtGemm {
 public:
  explicit CublasLtGemm(Context& context);
  ~CublasLtGemm();

  /// Notes a layer for `warm_up`, and reserves its scratch memory.
  void expect(const LinearLayer& layer);

  /// Starts cuBLASLt, and runs each new kind of layer at a few sizes: the library loads a kernel
  /// when it is first used, which would otherwise delay the first requests. The weights need not
  /// have arrived.
  void warm_up();

  /// Takes one 16-bit weight. What the library cannot fuse is left to `apply_epilogue`.
  void run(const GroupedGemm& gemm);

 private:
  struct State;

  void warm_up(const LinearLayer& layer);

  Context& context_;
  std::unique_ptr<State> state_;  // Null until a warm-up has a layer.
  std::set<std::tuple<int, int, bool, Activation>> kinds_;
  std::vector<LinearLayer> cold_;
};

}  // namespace foveal::cuda
