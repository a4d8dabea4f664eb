#pragma once

#include <cstddef>

#include "ops/backend.h"

namespace foveal {

/// Host memory aligned to 256 bytes. A large block is mapped, in huge pages where the system has
/// them, and costs nothing until it is touched. Throws LoadError if there is too little.
Buffer allocate_host_memory(size_t bytes);

}  // namespace foveal
