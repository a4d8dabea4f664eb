#pragma once

// Programmatic dependent launch. On GPUs without it, kernels run one after the other and both
// calls do nothing.

namespace foveal::cuda {

/// Blocks until all earlier work on the stream is complete and visible. Every kernel calls it, in
/// every block: one that ended without it would release its successor too early.
__device__ __forceinline__ void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel start, up to its own `wait_for_inputs()`.
__device__ __forceinline__ void let_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace foveal::cuda
