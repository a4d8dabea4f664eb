#include "backends/host/memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>

#include "base/error.h"
#include "base/system.h"
#include "base/types.h"

namespace foveal {
namespace {

constexpr std::align_val_t kAlignment{256};
constexpr size_t kHugePageBytes = size_t{2} << 20;

LoadError out_of_memory(size_t bytes) {
  return LoadError(
      "out of memory: {} are needed and {} are free; use a smaller model, cache or batch",
      format_bytes(bytes), format_bytes(host_memory().free_bytes));
}

Buffer map_memory(size_t bytes) {
  // The kernel would grant more than it has, and end the process once that was touched.
  if (bytes > host_memory().free_bytes) throw out_of_memory(bytes);
  const size_t mapped = bytes + kHugePageBytes;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw out_of_memory(bytes);
  const auto address = reinterpret_cast<uintptr_t>(start);
  std::byte* aligned =
      static_cast<std::byte*>(start) + (round_up<uintptr_t>(address, kHugePageBytes) - address);
  madvise(aligned, bytes, MADV_HUGEPAGE);
  return {aligned, [start, mapped](std::byte*) { munmap(start, mapped); }};
}

}  // namespace

Buffer allocate_host_memory(size_t bytes) {
  if (bytes >= kHugePageBytes) return map_memory(bytes);
  void* memory = operator new(bytes, kAlignment, std::nothrow);
  if (memory == nullptr) throw out_of_memory(bytes);
  return {static_cast<std::byte*>(memory), [](std::byte* p) { operator delete(p, kAlignment); }};
}

}  // namespace foveal
