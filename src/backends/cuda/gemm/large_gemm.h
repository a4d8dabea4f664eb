#pragma once

#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "backends/cuda/gemm/cublaslt.h"
#include "backends/cuda/gemm/epilogue.h"
#include "backends/cuda/runtime/context.h"
#include "backends/cuda/weight_loader.h"
#include "ops/linear.h"

namespace foveal::cuda {

/// A Linear::Spec whose weights are on the card.
struct LinearLayer {
  DeviceWeight weight;
  DeviceWeight bias;
  Activation activation = Activation::kNone;
  bool gated = false;
  int max_rows = 0;

  Epilogue epilogue() const { return {bias.matrix, activation, gated}; }
  int outputs() const { return weight.matrix.rows / (gated ? 2 : 1); }
};

/// Runs a Linear of any shape and alignment through cuBLASLt, unless the gated kernel is
/// faster. All of a back end's share one.
class LargeGemm {
 public:
  explicit LargeGemm(Context& context) : context_(context) {}

  /// Announces a layer, and reserves its scratch memory.
  void expect(const LinearLayer& layer);

  /// Starts cuBLASLt, and runs each new kind of layer at a few sizes: the library loads a kernel
  /// when it is first used, which would otherwise delay the first requests. The weights need not
  /// have arrived.
  void warm_up();

  void run(const LinearLayer& layer, Matrix in, Matrix out);

 private:
  void warm_up(const LinearLayer& layer);
  void run_unfused(const LinearLayer& layer, Matrix in, Matrix out);

  Context& context_;
  std::optional<CublasLtGemm> cublas_;
  std::set<std::tuple<int, int, bool, Activation>> kinds_;
  std::vector<LinearLayer> cold_;
};

}  // namespace foveal::cuda
