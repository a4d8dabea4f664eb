#include "backends/cuda/runtime/cublas_library.h"

#include <dlfcn.h>

#include <string>

#include "backends/cuda/runtime/toolkit_library.h"
#include "base/error.h"

namespace foveal::cuda {
namespace {

void* open_library() {
  const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  if (void* library = open_toolkit_library(name)) return library;
  throw LoadError(
      "cannot load {0}; install cuBLAS {1} (from the CUDA {1} toolkit, conda-forge's libcublas or "
      "PyPI's nvidia-cublas), then name its folder in LD_LIBRARY_PATH or the toolkit in CUDA_HOME",
      name, CUBLAS_VER_MAJOR);
}

void* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (!symbol)
    throw LoadError("cuBLASLt has no {}; install cuBLAS {} again", name, CUBLAS_VER_MAJOR);
  return symbol;
}

CublasLibrary find_functions(void* library) {
#define FOVEAL_FIND(name) reinterpret_cast<decltype(&(name))>(find_symbol(library, #name))
  return {.create = FOVEAL_FIND(cublasLtCreate),
          .destroy = FOVEAL_FIND(cublasLtDestroy),
          .status_string = FOVEAL_FIND(cublasLtGetStatusString),
          .create_operation = FOVEAL_FIND(cublasLtMatmulDescCreate),
          .destroy_operation = FOVEAL_FIND(cublasLtMatmulDescDestroy),
          .set_operation = FOVEAL_FIND(cublasLtMatmulDescSetAttribute),
          .create_layout = FOVEAL_FIND(cublasLtMatrixLayoutCreate),
          .destroy_layout = FOVEAL_FIND(cublasLtMatrixLayoutDestroy),
          .create_preference = FOVEAL_FIND(cublasLtMatmulPreferenceCreate),
          .destroy_preference = FOVEAL_FIND(cublasLtMatmulPreferenceDestroy),
          .set_preference = FOVEAL_FIND(cublasLtMatmulPreferenceSetAttribute),
          .choose_algorithms = FOVEAL_FIND(cublasLtMatmulAlgoGetHeuristic),
          .multiply = FOVEAL_FIND(cublasLtMatmul)};
#undef FOVEAL_FIND
}

}  // namespace

const CublasLibrary& cublas() {
  static const CublasLibrary library = find_functions(open_library());
  return library;
}

}  // namespace foveal::cuda
