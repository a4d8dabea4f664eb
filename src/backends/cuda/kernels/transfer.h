#pragma once

#include <cstddef>
#include <span>

#include "backends/cuda/runtime/context.h"

namespace foveal::cuda {

void prepare_transfer(Context& context);

/// Copies between the GPU and pinned memory. Up to 64 aligned KiB go by a kernel rather than by
/// cudaMemcpyAsync, which spares the stream two switches to and from the copy engine.
void transfer(const Context& context, void* to, const void* from, size_t bytes,
              cudaMemcpyKind kind);

/// As in Backend. A DeltaNet state is dozens of pages, which one kernel copies faster than a
/// cudaMemcpyAsync for each.
void copy_pages(const Context& context, std::span<const Backend::Copy> copies, size_t page_bytes);

}  // namespace foveal::cuda
