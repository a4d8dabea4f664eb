#pragma once

#include "engine/engine.h"

namespace foveal {

/// The error for a request that asks the model for another kind of result than it gives.
RequestError wrong_task(const ModelInfo& info);

// Each throws a RequestError that names the field at fault.

void validate_sampling(const SamplingParams& params, const ModelInfo& info);

/// Everything that the scheduler and the kernels take for granted about a request.
void validate_request(const Prompt& prompt, const SamplingParams& params, const ModelInfo& info);

}  // namespace foveal
