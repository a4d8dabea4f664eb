#include "backends/cuda/read_bandwidth.h"

#include <algorithm>
#include <chrono>

#include "backends/cuda/kernels/read_through.h"
#include "backends/cuda/kernels/rows.h"
#include "backends/cuda/runtime/context.h"

namespace foveal {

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
  read_through(context, data.get(), bytes);
  context.synchronize();

  const auto start = std::chrono::steady_clock::now();
  for (int pass = 0; pass < kPasses; ++pass) read_through(context, data.get(), bytes);
  context.synchronize();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return static_cast<double>(kPasses * bytes) / elapsed.count();
}

}  // namespace foveal
