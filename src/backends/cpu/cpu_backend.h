#pragma once

#include <memory>

#include "ops/backend.h"

namespace foveal {

struct CpuOptions {
  DType model_type = DType::kBFloat16;
  int threads = 0;                // 0: every usable core.
  bool baseline_kernels = false;  // Use only what every processor of this architecture has.
};

/// SIMD kernels, chosen at run time for this processor, on a pool of threads. Its activations are
/// float32.
std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options);

}  // namespace foveal
