#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/collective.h"

namespace foveal {

/// The GPUs that CUDA sees.
int count_cuda_cards();

/// A collective for each of `backends`, which `make_cuda_backend` made. Throws LoadError if NCCL is
/// not installed.
std::vector<std::unique_ptr<Collective>> join_by_nccl(std::span<Backend* const> backends);

}  // namespace foveal
