#include "engine/device_choice.h"

#include <string>

#include "base/error.h"

namespace foveal {
namespace {

std::optional<std::string> flag_that_asks_for_gpus(const EngineOptions& options) {
  if (options.device == Device::kCuda) return "--device cuda";
  if (options.gpu_memory_utilization) return "--gpu-memory-utilization";
  if (const int size = options.tensor_parallel_size; size > 1) {
    return fmt::format("--tensor-parallel-size {}", size);
  }
  if (const int size = options.data_parallel_size; size > 1) {
    return fmt::format("--data-parallel-size {}", size);
  }
  return std::nullopt;
}

}  // namespace

bool takes_gpus(const EngineOptions& options, const std::optional<GpuObstacle>& obstacle) {
  if (options.device == Device::kCpu) return false;
  if (!obstacle) {
    if (options.dtype != DType::kFloat32) return true;
    throw LoadError(
        "--dtype float32 runs only on the CPU; pass --dtype bfloat16 or float16 to use the GPU, or "
        "--device cpu");
  }
  if (const std::optional<std::string> flag = flag_that_asks_for_gpus(options)) {
    throw LoadError("{} asks for a GPU, but {}; or pass --device cpu", *flag, obstacle->cause);
  }
  if (!obstacle->has_card) return false;
  throw LoadError("this machine has an NVIDIA card that cannot be used: {}; or pass --device cpu",
                  obstacle->cause);
}

}  // namespace foveal
