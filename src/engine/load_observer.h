#pragma once

#include <cstdint>
#include <span>

#include "engine/dry_run.h"
#include "kernel_check/kernel_check.h"

namespace foveal {

/// Is told what a load finds, before the load acts on it. Each rank and each attempt reports, from
/// any thread.
class LoadObserver {
 public:
  virtual ~LoadObserver() = default;

  /// Every tensor is there, with its shape.
  virtual void on_dry_run(const DryRun& dry_run, uint64_t needed_bytes, uint64_t usable_bytes) = 0;

  virtual void on_kernels(const Backend::Traits& traits,
                          std::span<const KernelFinding> findings) = 0;
};

}  // namespace foveal
