#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/collective.h"

namespace foveal {

/// A collective for each of `backends`, which must be able to read and write each other's memory:
/// the CPU's, or those of one GPU. Each call waits for their queues to empty.
std::vector<std::unique_ptr<Collective>> join_by_shared_memory(std::span<Backend* const> backends);

}  // namespace foveal
