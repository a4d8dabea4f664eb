#pragma once

#include <span>

#include "cli/flags.h"

namespace foveal::cli {

/// The flags of everything that loads a model, in the order of the help.
std::span<const FlagGroup> engine_flags();

/// The rest of the flags of vLLM's engine. None is honoured.
std::span<const FlagGroup> vllm_flags();

/// The flags that only `foveal serve` takes.
std::span<const FlagGroup> network_flags();

std::span<const Flag> environment_variables();

/// The environment variables that bound a request or a connection.
std::span<const Flag> limit_variables();

}  // namespace foveal::cli
