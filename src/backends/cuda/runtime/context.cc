#include "backends/cuda/runtime/context.h"

#include <algorithm>
#include <array>

#include "backends/cuda/kernels/architecture.h"
#include "backends/cuda/runtime/staging_ring.h"
#include "base/error.h"

namespace foveal::cuda {
namespace {

/// Makes a GPU current and describes it.
cudaDeviceProp open_device(int device) {
  int count = 0;
  check(cudaGetDeviceCount(&count), "counting GPUs");
  if (device < 0 || device >= count) {
    throw LoadError("there is no GPU {}: CUDA sees {}; check CUDA_VISIBLE_DEVICES", device, count);
  }
  check(cudaSetDevice(device), "opening the GPU");
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "opening the GPU");
  return properties;
}

}  // namespace

struct Context::State {
  CudaOptions options;
  cudaDeviceProp properties = open_device(options.device);
  int architecture = compiled_architecture();
  Owned<cudaStream_t> stream = create_stream();
  StagingRing staging;
  Buffer scratch;
  size_t scratch_bytes = 0;
  size_t reserved_bytes = 0;
};

Context::Context(const CudaOptions& options) : state_(std::make_unique<State>(options)) {
  if (state_->architecture == 0) {
    throw LoadError(
        "this build has no kernels for the {0} (compute capability {1}.{2}); add {1}{2} to "
        "FOVEAL_CUDA_ARCHITECTURES and build again",
        properties().name, properties().major, properties().minor);
  }
}

Context::~Context() { cudaStreamSynchronize(state_->stream.get()); }

void Context::activate() const { check(cudaSetDevice(state_->options.device), "choosing the GPU"); }

DType Context::dtype() const { return state_->options.model_type; }

cudaStream_t Context::stream() const {
  activate();
  return state_->stream.get();
}

const cudaDeviceProp& Context::properties() const { return state_->properties; }

bool Context::hopper() const {
  return !state_->options.general_kernels && properties().major == 9 && state_->architecture == 90;
}

MemoryInfo Context::memory() const {
  activate();
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes), "measuring memory");
  return {.total_bytes = total_bytes, .free_bytes = free_bytes};
}

Buffer Context::allocate(size_t bytes) {
  activate();
  void* data = nullptr;
  const cudaError_t status = bytes > properties().totalGlobalMem
                                 ? cudaErrorMemoryAllocation
                                 : cudaMalloc(&data, std::max<size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // Clears the error, or cuBLASLt would report it as its own.
    const MemoryInfo info = memory();
    throw LoadError(
        "the GPU is out of memory: {} more is needed, and {} of {} is free; stop other programs "
        "on it, lower --gpu-memory-utilization or --max-model-len, or use a smaller model",
        format_bytes(bytes), format_bytes(info.free_bytes), format_bytes(info.total_bytes));
  }
  check(status, "allocating memory");
  return {static_cast<std::byte*>(data), cudaFree};
}

void Context::upload(void* to, const void* from, size_t bytes) {
  activate();
  state_->staging.upload(*this, to, from, bytes);
}

void Context::fill(void* to, uint8_t byte, size_t bytes) const {
  if (bytes > 0) check(cudaMemsetAsync(to, byte, bytes, stream()), "a fill");
}

void Context::synchronize() const { check(cudaStreamSynchronize(stream()), "waiting for the GPU"); }

Buffer Context::upload_constant(const void* data, size_t bytes) {
  Buffer buffer = allocate(bytes);
  upload(buffer.get(), data, bytes);
  synchronize();
  return buffer;
}

void Context::reserve_scratch(size_t bytes) {
  state_->reserved_bytes = std::max(state_->reserved_bytes, bytes);
}

void Context::allocate_scratch() {
  if (state_->reserved_bytes <= state_->scratch_bytes) return;
  synchronize();
  state_->scratch.reset();
  state_->scratch_bytes = 0;
  state_->scratch = allocate(state_->reserved_bytes);
  state_->scratch_bytes = state_->reserved_bytes;
}

std::byte* Context::scratch() const { return state_->scratch.get(); }

void Context::prepare(const void* kernel, size_t shared_bytes) {
  activate();
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  const int bytes = static_cast<int>(shared_bytes);
  if (bytes > attributes.maxDynamicSharedSizeBytes) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
          "giving a kernel shared memory");
  }
}

void Context::launch_untyped(const void* kernel, const LaunchShape& shape,
                             const void* params) const {
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return;
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (state_->architecture >= 90 && !state_->options.general_kernels) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {shape.cluster, 1, 1};
  }
  const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                  .blockDim = shape.block,
                                  .dynamicSmemBytes = shape.shared_bytes,
                                  .stream = stream(),
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  void* arguments[] = {const_cast<void*>(params)};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launching a kernel");
}

}  // namespace foveal::cuda
