#pragma once

#include <optional>

#include "engine/gpu_inventory.h"
#include "engine/options.h"

namespace foveal {

/// Whether the model runs on GPUs, where `obstacle` is what find_gpu_obstacle says. Without
/// `--device cpu` the CPU is taken only if the machine has no GPU and no flag asks for one: a
/// server that quietly ran a hundred times slower would pass every health check. Throws LoadError
/// if it can take neither.
bool takes_gpus(const EngineOptions& options, const std::optional<GpuObstacle>& obstacle);

}  // namespace foveal
