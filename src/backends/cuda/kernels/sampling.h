#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/runtime/context.h"
#include "ops/sampler.h"

namespace foveal::cuda {

/// How one token has appeared in one sequence: a flag for the prompt, above a count for the output.
using Appearances = uint16_t;
inline constexpr Appearances kInPrompt = 0x8000;
inline constexpr Appearances kMaxOutputCount = kInPrompt - 1;

/// What a Sampler keeps on the device.
struct SamplerState {
  TokenId* latest = nullptr;           // [state_rows]
  Appearances* appearances = nullptr;  // [state_rows][vocabulary]
};

/// Loads the kernels and reserves their scratch memory.
void prepare_sampling(Context& context, const Sampler::Spec& spec);

void run_sampling(const Context& context, const SamplerState& state, const Sampler::Call& call);

}  // namespace foveal::cuda
