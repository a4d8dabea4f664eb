#pragma once

#include <cstddef>

#include "backends/cuda/runtime/context.h"

namespace foveal::cuda {

void prepare_transfer(Context& context);

/// Copies between the GPU and pinned memory. Up to 64 aligned KiB go by a kernel rather than by
/// cudaMemcpyAsync, which spares the stream two switches to and from the copy engine.
void transfer(const Context& context, void* to, const void* from, size_t bytes,
              cudaMemcpyKind kind);

}  // namespace foveal::cuda
