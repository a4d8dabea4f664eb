#include "backends/cuda/runtime/handles.h"

#include <algorithm>

#include "base/error.h"

namespace foveal::cuda {

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  throw DeviceError("CUDA failed in {}: {} ({})", what, cudaGetErrorString(status),
                    cudaGetErrorName(status));
}

Owned<cudaStream_t> create_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return {stream, cudaStreamDestroy};
}

Owned<cudaEvent_t> create_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "creating an event");
  return {event, cudaEventDestroy};
}

Buffer allocate_pinned(size_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMallocHost(&data, std::max<size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    throw LoadError("cannot pin {} of host memory for the GPU; free some, or raise its limit",
                    format_bytes(bytes));
  }
  check(status, "pinning host memory");
  return {static_cast<std::byte*>(data), cudaFreeHost};
}

}  // namespace foveal::cuda
