#pragma once

#include <functional>
#include <memory>

#include "engine/engine.h"

namespace foveal {

using ReplicaLoader = std::function<std::unique_ptr<Engine>(int index)>;

/// One engine made of `options.data_parallel_size` replicas, which `load` is asked for all at once.
/// The set keeps the queue limits, so the replicas must have none.
/// Throws a LoadError that names the first replica that failed, once the others have ended.
std::unique_ptr<Engine> start_replicas(const EngineOptions& options, const ReplicaLoader& load);

}  // namespace foveal
