#pragma once

#include <cstddef>

#include "backends/cuda/runtime/context.h"

namespace foveal::cuda {

/// Enqueues a read of `bytes`, a multiple of 1 MiB, that does nothing else. It may change the data.
void read_through(const Context& context, std::byte* data, size_t bytes);

}  // namespace foveal::cuda
