#include "engine/device.h"

#include <optional>
#include <string>

#include "backends/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/log.h"

#ifdef FOVEAL_WITH_CUDA
#include "backends/cuda/cuda_backend.h"
#endif

namespace foveal {
namespace {

DType stored_type(const Config& config) {
  for (const Config& level : {config, config.child("text_config")}) {
    const char* key = level.has("dtype") ? "dtype" : "torch_dtype";
    if (!level.has(key)) continue;
    for (const DType dtype : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
      if (level.text(key) == name_of(dtype)) return dtype;
    }
    level.refuse(key, "pass --dtype bfloat16, float16 or float32");
  }
  return DType::kBFloat16;
}

/// Null, with the reason in `obstacle`, if there is no usable GPU.
std::unique_ptr<Backend> try_cuda([[maybe_unused]] const EngineOptions& options,
                                  [[maybe_unused]] DType dtype, std::string& obstacle) {
#ifdef FOVEAL_WITH_CUDA
  if (const std::optional<std::string> reason = why_no_cuda()) {
    obstacle = *reason;
    return nullptr;
  }
  if (dtype == DType::kFloat32) {
    if (options.dtype) {
      obstacle = "--dtype float32 runs only on the CPU";
      return nullptr;
    }
    log::info("The checkpoint is float32; the GPU runs it as bfloat16");
    dtype = DType::kBFloat16;
  }
  return make_cuda_backend({.model_type = dtype, .general_kernels = options.general_kernels});
#else
  obstacle = "this program was built without CUDA; run `make` on a machine with a GPU";
  return nullptr;
#endif
}

}  // namespace

OpenDevice open_device(const EngineOptions& options, const Config& config) {
  const DType dtype = options.dtype ? *options.dtype : stored_type(config);
  if (options.device != Device::kCpu) {
    std::string obstacle;
    if (auto backend = try_cuda(options, dtype, obstacle)) return {std::move(backend), true};
    if (options.device == Device::kCuda) {
      throw LoadError("--device cuda cannot be used: {}; or pass --device cpu", obstacle);
    }
    log::info("Using the CPU: {}", obstacle);
  }
  return {make_cpu_backend({.model_type = dtype, .threads = options.cpu_threads}), false};
}

}  // namespace foveal
