#include "backends/cuda/kernels/architecture.h"

namespace foveal::cuda {
namespace {

/// Never launched: its attributes tell which compiled architecture the driver picked.
__global__ void probe() {}

}  // namespace

int compiled_architecture() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, probe) == cudaSuccess ? attributes.ptxVersion : 0;
}

}  // namespace foveal::cuda
