#include "backends/cuda/kernels/read_through.h"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLoads = 8;  // In flight for each thread.

__global__ void __launch_bounds__(kThreads) read_kernel(uint4* data) {
  wait_for_inputs();
  uint4* own = data + size_t{blockIdx.x} * kThreads * kLoads + threadIdx.x;
  unsigned sum = 0;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const uint4 words = own[i * kThreads];
    sum += words.x + words.y + words.z + words.w;
  }
  if (sum == 1) own->x = 0;  // Hardly ever, but the compiler must keep the loads.
}

}  // namespace

void read_through(const Context& context, std::byte* data, size_t bytes) {
  const dim3 grid(bytes / (kThreads * kLoads * sizeof(uint4)));
  context.launch(read_kernel, {.grid = grid, .block = kThreads}, reinterpret_cast<uint4*>(data));
}

}  // namespace foveal::cuda
