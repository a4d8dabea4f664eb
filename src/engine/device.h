#pragma once

#include <memory>

#include "checkpoint/config.h"
#include "engine/options.h"
#include "ops/backend.h"

namespace foveal {

struct OpenDevice {
  std::unique_ptr<Backend> backend;
  bool is_gpu = false;
};

/// The back end that `options` ask for, in the type that they or the model's config name. Under
/// `--device auto` it logs why, if it takes the CPU.
OpenDevice open_device(const EngineOptions& options, const Config& config);

}  // namespace foveal
