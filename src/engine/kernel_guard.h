#pragma once

#include <functional>
#include <memory>

#include "engine/device.h"
#include "engine/engine.h"
#include "kernel_check/kernel_specs.h"

namespace foveal {

/// Checks one rank's kernels, before its weights are loaded. Throws KernelMismatch.
void verify_kernels(const EngineOptions& options, const OpenDevice& device,
                    const KernelSpecs& specs);

/// Calls `load`. If that throws KernelMismatch, it warns and calls it again with the general
/// kernels; a mismatch among those is a LoadError.
std::unique_ptr<Engine> load_with_fallback(
    const EngineOptions& options,
    const std::function<std::unique_ptr<Engine>(const EngineOptions&)>& load);

}  // namespace foveal
