#include <cstdint>

#include "backends/cuda/kernels/transfer.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "base/types.h"

namespace foveal::cuda {
namespace {

constexpr int kThreads = 256;
constexpr size_t kMaxKernelBytes = 64 << 10;

struct Params {
  uint32_t* to;
  const uint32_t* from;
  int words;
  bool from_host;
};

/// Copies a small, aligned upload or download between pinned memory and the GPU, a 32-bit word to a
/// thread. It never calls `let_next_start`, since kernels may read uploads before they wait.
__global__ void __launch_bounds__(kThreads) transfer_kernel(const Params p) {
  const int word = blockIdx.x * kThreads + threadIdx.x;
  if (!p.from_host) wait_for_inputs();
  const uint32_t value = word < p.words ? __ldcv(p.from + word) : 0;
  wait_for_inputs();
  if (word < p.words) p.to[word] = value;
  if (p.from_host) __threadfence();
}

}  // namespace

void prepare_transfer(Context& context) { context.prepare(transfer_kernel); }

void transfer(const Context& context, void* to, const void* from, size_t bytes,
              cudaMemcpyKind kind) {
  if (bytes == 0) return;
  const auto offsets = reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes;
  if (bytes > kMaxKernelBytes || offsets % sizeof(uint32_t) != 0) {
    check(cudaMemcpyAsync(to, from, bytes, kind, context.stream()), "a copy");
    return;
  }
  const auto words = static_cast<int>(bytes / sizeof(uint32_t));
  context.launch(transfer_kernel, {.grid = dim3(ceil_div(words, kThreads)), .block = kThreads},
                 Params{static_cast<uint32_t*>(to), static_cast<const uint32_t*>(from), words,
                        kind == cudaMemcpyHostToDevice});
}

}  // namespace foveal::cuda
