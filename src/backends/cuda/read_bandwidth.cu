// Measures memory bandwidth with a kernel that only reads a buffer. A block reads 32 KiB, and
// neighbouring threads read neighbouring 16 bytes.

#include <algorithm>
#include <chrono>

#include "backends/cuda/kernels/rows.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/read_bandwidth.h"

namespace foveal {
namespace {

constexpr int kThreads = 256;
constexpr int kLoads = 8;  // In flight for each thread.

__global__ void __launch_bounds__(kThreads) read_kernel(uint4* data) {
  cuda::wait_for_inputs();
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

double measure_cuda_read_bandwidth(const CudaOptions& options) {
  constexpr int kRowBytes = 1 << 20;
  constexpr int kMaxRows = 8192;
  constexpr int kPasses = 16;
  cuda::Context context(options);
  const int rows = std::min<uint64_t>(kMaxRows, context.memory().free_bytes / 2 / kRowBytes);
  const size_t bytes = size_t{kRowBytes} * rows;
  const Buffer data = context.allocate(bytes);
  constexpr int kCols = kRowBytes / sizeof(float);
  run_row_op(context, cuda::DrawRows{.values = {.spread = 1},
                                     .stride = kCols,
                                     .to = {data.get(), DType::kFloat32, rows, kCols, kCols}});
  const cuda::LaunchShape shape{dim3(bytes / (kThreads * kLoads * sizeof(uint4))), kThreads};
  auto* words = reinterpret_cast<uint4*>(data.get());
  context.launch(read_kernel, shape, words);
  context.synchronize();

  const auto start = std::chrono::steady_clock::now();
  for (int pass = 0; pass < kPasses; ++pass) context.launch(read_kernel, shape, words);
  context.synchronize();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return static_cast<double>(kPasses * bytes) / elapsed.count();
}

}  // namespace foveal
