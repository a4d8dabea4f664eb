#pragma once

#include <vector>

#include "engine/model_plan.h"
#include "engine/phase_clock.h"
#include "engine/step_loop.h"

namespace foveal {

/// Loads each rank's shard of the model on its device, and gives the rest of their memory to the
/// cache. Replicas may load at the same time. Throws LoadError.
EngineParts load_replica(const EngineOptions& options, const Family& family, const ModelPlan& plan,
                         std::vector<OpenDevice> devices, PhaseClock clock);

}  // namespace foveal
