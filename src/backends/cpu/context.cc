#include "backends/cpu/context.h"

#include "backends/cpu/amx.h"
#include "backends/host/memory.h"
#include "base/system.h"

namespace foveal::cpu {

Context::Context(const CpuOptions& options)
    : pool_(options.threads > 0 ? options.threads : usable_cores()),
      model_type_(options.model_type),
      kernels_(options.baseline_kernels ? baseline_kernels() : best_kernels()),
      uses_amx_(!options.baseline_kernels && model_type_ == DType::kBFloat16 && amx::is_usable()) {}

void Context::reserve_scratch(size_t bytes) {
  if (bytes <= scratch_bytes_) return;
  scratch_ = allocate_host_memory(bytes);
  scratch_bytes_ = bytes;
}

void Context::reserve_thread_scratch(size_t bytes) {
  if (bytes <= thread_scratch_bytes_) return;
  const size_t share = round_up<size_t>(bytes, 256);
  thread_scratch_ = allocate_host_memory(share * pool_.threads());
  thread_scratch_bytes_ = share;
}

}  // namespace foveal::cpu
