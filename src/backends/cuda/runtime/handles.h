#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <type_traits>

#include "ops/backend.h"

// Owners for the CUDA runtime's objects. Each is made on the calling thread's current device.

namespace foveal::cuda {

/// Throws DeviceError naming `what` unless `status` is success.
void check(cudaError_t status, const char* what);

/// Owns a handle of a C library whose destroying function returns `Status`.
template <class Handle, class Status = cudaError_t>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Status (*)(Handle)>;

Owned<cudaStream_t> create_stream();
Owned<cudaEvent_t> create_event(unsigned flags = cudaEventDisableTiming);

/// Host memory that the GPU can copy to and from directly.
Buffer allocate_pinned(size_t bytes);

}  // namespace foveal::cuda
