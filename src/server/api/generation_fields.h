#pragma once

#include "chat/request/generation_params.h"
#include "server/api/body.h"

namespace foveal {

/// Reads the fields that chat, completions and vLLM's `SamplingParams` share: sampling, stopping
/// and structured output. `max_tokens` and `logprobs`, which differ, are left to the caller.
/// Throws RequestError.
GenerationParams read_generation_fields(Body& body, const SamplingParams& defaults);

}  // namespace foveal
