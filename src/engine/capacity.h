#pragma once

#include <cstdint>

#include "cache/layout.h"
#include "engine/device.h"
#include "engine/dry_run.h"
#include "engine/options.h"
#include "layers/loader.h"

namespace foveal {

/// How much the engine takes on: the flags' limits, filled in and fitted to the device's memory.
/// Whatever cannot fit is a LoadError with the bytes needed, the bytes available and the remedy.
class Capacity {
 public:
  struct Cache {
    int pages = 0;
    int max_model_len = 0;
  };

  /// Nothing is loaded on `device` yet. Its back end must outlive this.
  Capacity(const EngineOptions& options, const OpenDevice& device);

  /// The bounds on a pass, with `encoder_rows` left unset. `context` may yet shrink to what the
  /// cache holds.
  PassLimits limits(int model_context) const;

  /// Throws unless the model fits. After the kernel check this also counts the kernels' scratch
  /// memory, which stays allocated.
  void require_room(const DryRun& dry_run) const;

  /// The free bytes that a cache could take now.
  uint64_t spare_bytes() const;

  /// Sizes the cache. Call it once all other memory is reserved.
  Cache fit_cache(const CacheLayout& layout, const PassLimits& limits) const;

 private:
  MemoryInfo memory() const;
  uint64_t usable_bytes() const;
  uint64_t cache_bytes(uint64_t for_longest_request) const;

  const EngineOptions& options_;
  const Backend& backend_;
  bool is_gpu_;
  int ranks_;
  int sharers_;
  MemoryInfo at_start_;
};

}  // namespace foveal
