#pragma once

#include <cstdint>

#include "kernel_check/kernel_specs.h"
#include "layers/tensor_store.h"
#include "models/family.h"
#include "runner/passes.h"

namespace foveal {

/// What a model will need, known before any large weight is read.
struct DryRun {
  uint64_t weight_bytes = 0;
  WorkspaceBytes workspaces;
  uint64_t dequantize_bytes = 0;  // A GPU dequantizes FP8 weights into these for large GEMMs.
  KernelSpecs kernels;
};

/// Loads a rank's shard of the model on a back end that does no work, after which `tensors` can be
/// verified.
DryRun dry_run_model(const Family& family, TensorStore& tensors, const PassLimits& limits,
                     const Backend::Traits& traits, Rank rank = {}, bool fp8_cache = false);

}  // namespace foveal
