#pragma once

#include "backends/cuda/cuda_backend.h"

namespace foveal {

/// The bytes a second that a kernel which does nothing else reads from the GPU's memory.
double measure_cuda_read_bandwidth(const CudaOptions& options);

}  // namespace foveal
