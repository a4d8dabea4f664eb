#pragma once

#include <memory>

#include "backends/cuda/runtime/context.h"
#include "ops/matrix.h"

namespace foveal::cuda {

/// out = in × weightᵀ, with what cuBLASLt can fuse to it.
struct Gemm {
  Matrix weight;
  Matrix in;
  Matrix out;
  const void* bias = nullptr;  // Of the type of `out`.
  bool gelu_tanh = false;
};

/// A cuBLASLt handle, its workspace, and the algorithms that it chose for recent shapes.
class CublasLtGemm {
 public:
  explicit CublasLtGemm(Context& context);
  ~CublasLtGemm();

  /// Enqueues the product, unless the library has no kernel for it.
  [[nodiscard]] bool try_run(const Gemm& gemm);

 private:
  struct State;

  Context& context_;
  std::unique_ptr<State> state_;
};

}  // namespace foveal::cuda
