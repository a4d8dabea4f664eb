#pragma once

#include <functional>
#include <memory>

#include "engine/engine.h"

namespace foveal {

using ReplicaLoader = std::function<std::unique_ptr<Engine>(int index)>;

/// One engine made of `options.data_parallel_size` replicas, which `load` is asked for all at once,
/// each on a thread of its own. The set keeps the queue limits, so the replicas must have none.
/// Throws what a replica's load does, once the others have ended.
std::unique_ptr<Engine> start_replicas(const EngineOptions& options, const ReplicaLoader& load);

}  // namespace foveal
