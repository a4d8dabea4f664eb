#pragma once

#include <cstddef>

#include "backends/cuda/runtime/context.h"

namespace foveal::cuda {

void prepare_transfer(Context& context);

/// Copies between the card and pinned memory. A kernel moves a few aligned kilobytes, which spares
/// the stream two hand-overs to and from a copy engine.
void transfer(const Context& context, void* to, const void* from, size_t bytes,
              cudaMemcpyKind kind);

}  // namespace foveal::cuda
