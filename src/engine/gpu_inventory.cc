#include "engine/gpu_inventory.h"

#ifdef FOVEAL_WITH_CUDA
#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/installation.h"
#endif

namespace foveal {

GpuInventory take_gpu_inventory() {
#ifdef FOVEAL_WITH_CUDA
  const std::vector<std::string> parts = describe_cuda_installation();
  return {.parts = parts, .obstacle = why_no_cuda().value_or(""), .has_driver = !parts.empty()};
#else
  return {.obstacle = "this program was built without CUDA; run `make` on a machine with a GPU"};
#endif
}

}  // namespace foveal
