#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/cuda/runtime/context.h"
#include "ops/collective.h"

namespace foveal::cuda {

/// A collective for each of `contexts`, on its stream.
std::vector<std::unique_ptr<Collective>> make_nccl_collectives(
    std::span<const Context* const> contexts);

}  // namespace foveal::cuda
