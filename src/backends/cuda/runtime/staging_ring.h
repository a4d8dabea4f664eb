#pragma once

#include <cstddef>
#include <vector>

#include "backends/cuda/runtime/context.h"
#include "backends/cuda/runtime/handles.h"

namespace foveal::cuda {

/// Pinned memory through which uploads pass, so that they join the queue without waiting for it.
/// An upload blocks only when the whole ring holds bytes that the GPU has not fetched yet.
class StagingRing {
 public:
  StagingRing();

  void upload(const Context& context, void* to, const void* from, size_t bytes);

 private:
  void next_segment(const Context& context);

  Buffer memory_;
  std::vector<Owned<cudaEvent_t>> fetched_;  // For each segment, the end of its last copy.
  size_t segment_ = 0;
  size_t used_bytes_ = 0;  // Of the current segment.
};

}  // namespace foveal::cuda
