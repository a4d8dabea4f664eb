#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/runtime/handles.h"

namespace foveal::cuda {

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;  // Past 48 KiB, call `Context::prepare` first.
  unsigned cluster = 1;     // Blocks in a cluster, along x. Above 1 only where `hopper()`.
};

/// What every op of one CUDA back end shares: the GPU, the stream and the scratch memory.
class Context {
 public:
  explicit Context(const CudaOptions& options);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// Makes the GPU current on the calling thread, as every method that reaches the GPU does.
  void activate() const;

  DType dtype() const;
  cudaStream_t stream() const;
  const cudaDeviceProp& properties() const;

  /// Whether kernels for sm_90a may run: the GPU is one, and `general_kernels` is not set.
  bool hopper() const;

  MemoryInfo memory() const;
  Buffer allocate(size_t bytes);

  /// As in Backend.
  void upload(void* to, const void* from, size_t bytes);
  void fill(void* to, uint8_t byte, size_t bytes) const;

  /// Blocks until all that is enqueued is done.
  void synchronize() const;

  /// A small table that is on the device when this returns. For use at load.
  Buffer upload_constant(const void* data, size_t bytes);

  /// Ops state their need when they are made, and share the one region: it holds nothing from one
  /// op to the next. `scratch()` is valid after `finish_loading`, which allocates it.
  void reserve_scratch(size_t bytes);
  void allocate_scratch();
  std::byte* scratch() const;

  /// Loads a kernel now, so that no request waits for it, and allows it this much shared memory.
  void prepare(const void* kernel, size_t shared_bytes = 0);
  template <class Params>
  void prepare(void (*kernel)(Params), size_t shared_bytes = 0) {
    prepare(reinterpret_cast<const void*>(kernel), shared_bytes);
  }

  /// Enqueues a kernel that takes one struct. Where the GPU allows, it may start before the last
  /// one ends, so it must call `wait_for_inputs()` (dependent_launch.cuh) before it writes anything
  /// or reads what earlier work wrote.
  template <class Params>
  void launch(void (*kernel)(Params), const LaunchShape& shape, const Params& params) const {
    launch_untyped(reinterpret_cast<const void*>(kernel), shape, &params);
  }

 private:
  void launch_untyped(const void* kernel, const LaunchShape& shape, const void* params) const;

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace foveal::cuda
