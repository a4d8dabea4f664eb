#include <algorithm>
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

constexpr int kLaunchCopies = 128;
constexpr int kThreadQuads = 4;

struct PageParams {
  Backend::Copy copies[kLaunchCopies];
  size_t quads;  // 16 bytes each, in a page.
};

/// Grid y counts the pages. It never calls `let_next_start` either.
__global__ void __launch_bounds__(kThreads)
    copy_pages_kernel(const __grid_constant__ PageParams p) {
  const auto* from = reinterpret_cast<const uint4*>(p.copies[blockIdx.y].from);
  auto* to = reinterpret_cast<uint4*>(p.copies[blockIdx.y].to);
  const size_t first = size_t{blockIdx.x} * kThreads * kThreadQuads + threadIdx.x;
  wait_for_inputs();
  uint4 quads[kThreadQuads];
#pragma unroll
  for (int i = 0; i < kThreadQuads; ++i) quads[i] = from[min(first + i * kThreads, p.quads - 1)];
#pragma unroll
  for (int i = 0; i < kThreadQuads; ++i) {
    if (first + i * kThreads < p.quads) to[first + i * kThreads] = quads[i];
  }
}

/// How many of the first copies one launch can make, in any order.
size_t count_independent(std::span<const Backend::Copy> copies) {
  const size_t most = std::min<size_t>(copies.size(), kLaunchCopies);
  for (size_t count = 1; count < most; ++count) {
    const Backend::Copy& next = copies[count];
    const auto precedes = [&](const Backend::Copy& earlier) {
      return earlier.to == next.from || earlier.to == next.to || earlier.from == next.to;
    };
    if (std::ranges::any_of(copies.first(count), precedes)) return count;
  }
  return most;
}

}  // namespace

void prepare_transfer(Context& context) {
  context.prepare(transfer_kernel);
  context.prepare(copy_pages_kernel);
}

void copy_pages(const Context& context, std::span<const Backend::Copy> copies, size_t page_bytes) {
  PageParams params{.quads = page_bytes / sizeof(uint4)};
  const size_t blocks = ceil_div<size_t>(params.quads, kThreads * kThreadQuads);
  while (!copies.empty()) {
    const size_t count = count_independent(copies);
    std::ranges::copy(copies.first(count), params.copies);
    context.launch(copy_pages_kernel, {.grid = dim3(blocks, count), .block = kThreads}, params);
    copies = copies.subspan(count);
  }
}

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
