#pragma once

#include <memory>
#include <optional>
#include <string>

#include "ops/backend.h"

namespace foveal {

struct CudaOptions {
  DType model_type = DType::kBFloat16;  // bfloat16 or float16; also the type of activations.
  int device = 0;
  bool general_kernels = false;  // Leave out the Hopper kernels, as on any other GPU.
};

/// Why CUDA cannot be used here (no driver, no GPU, too old a GPU, no cuBLASLt), if it cannot.
std::optional<std::string> why_no_cuda();

std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options);

}  // namespace foveal
