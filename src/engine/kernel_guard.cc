#include "engine/kernel_guard.h"

#include <vector>

#include "base/log.h"
#include "engine/load_observer.h"
#include "kernel_check/kernel_check.h"

namespace foveal {

void verify_kernels(const EngineOptions& options, const OpenDevice& device,
                    const KernelSpecs& specs) {
  Backend& backend = *device.backend;
  const std::vector<KernelFinding> findings =
      check_kernels(backend, specs, device.is_gpu ? CheckExtent::kWhole : CheckExtent::kBrief);
  for (const KernelFinding& finding : findings) {
    log::debug("Checked {}: error {:.3f} of the tolerance", finding.op, finding.error);
  }
  if (options.observer) options.observer->on_kernels(backend.traits(), findings);
  require_agreement(findings, backend.traits());
}

std::unique_ptr<Engine> load_with_fallback(
    const EngineOptions& options,
    const std::function<std::unique_ptr<Engine>(const EngineOptions&)>& load) {
  try {
    return load(options);
  } catch (const KernelMismatch& mismatch) {
    if (options.general_kernels) {
      throw LoadError(
          "{}. These are the general kernels, so there are no others to try; update the driver "
          "and libraries, or use another device, and please report this message",
          mismatch.what());
    }
    log::warning("Falling back to the general kernels, which are slower: {}", mismatch.what());
  }
  EngineOptions general = options;
  general.general_kernels = true;
  return load_with_fallback(general, load);
}

}  // namespace foveal
