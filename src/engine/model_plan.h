#pragma once

#include <future>
#include <span>
#include <vector>

#include "engine/device.h"
#include "engine/dry_run.h"
#include "engine/engine.h"
#include "engine/model_files.h"

namespace foveal {

/// All that is known of a model before a large weight is read. Its replicas share it.
struct ModelPlan {
  ModelInfo info;  // Without what depends on the size of the cache.
  PassLimits limits;
  TensorStore tensors;
  std::vector<DryRun> dry_runs;  // By rank.
};

/// Checks the checkpoint against its config, and that it splits across the `devices` of one replica
/// and fits them. Throws LoadError.
ModelPlan plan_model(const EngineOptions& options, const ModelFiles& files,
                     std::future<std::unique_ptr<const Tokenizer>> tokenizer,
                     std::span<const OpenDevice> devices);

}  // namespace foveal
