#pragma once

#include <memory>
#include <vector>

#include "checkpoint/config.h"
#include "engine/options.h"
#include "layers/rank.h"
#include "ops/collective.h"

namespace foveal {

/// The device of one rank.
struct OpenDevice {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Collective> collective;  // Not yet connected. Null if it runs none.
  Rank rank;
  bool is_gpu = false;
  int sharers = 1;  // The ranks, of all replicas, that take their memory from the same place.
};

/// The model's dtype, from `options` or else from its config.
DType model_type_of(const EngineOptions& options, const Config& config);

/// For each replica, a device for each rank: the back end that `options` ask for, in the type that
/// they or the model's config name. Under `--device auto` it logs why, if it takes the CPU.
std::vector<std::vector<OpenDevice>> open_devices(const EngineOptions& options,
                                                  const Config& config);

}  // namespace foveal
