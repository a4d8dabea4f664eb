// Linked with the product's own entry points, this stands in for Engine::load (see
// cmake/faults.cmake) and gives each back end the faults that the environment names:
//
//   KERNEL_FAULT          In the tuned kernels.
//   GENERAL_KERNEL_FAULT  In the general ones.
//   DEVICE_ORDERS         A file of orders for the device.
//   RECORD_LOGITS         A file to which the sampler's logits are appended.
//   FAULTY_RANK           If set, only the back end of this number has them.
//
// For tests on one GPU, SHARE_GPU and FORCE_NCCL set the EngineOptions of those names.

#include <array>
#include <memory>
#include <string>
#include <utility>

#include "base/system.h"
#include "engine/engine.h"
#include "tests/faults/faulty_backend.h"

namespace foveal {

std::unique_ptr<Engine> real_load(const EngineOptions& options) asm("__real_" FOVEAL_LOAD_SYMBOL);
std::unique_ptr<Engine> faulty_load(const EngineOptions& options) asm("__wrap_" FOVEAL_LOAD_SYMBOL);

std::unique_ptr<Engine> faulty_load(const EngineOptions& options) {
  EngineOptions faulty = options;
  faulty.share_gpu = environment_switch("SHARE_GPU");
  faulty.force_nccl = environment_switch("FORCE_NCCL");
  // How many it has seen, of tuned and of general kernels.
  const auto counts = std::make_shared<std::array<int, 2>>();
  faulty.wrap_backend = [counts](std::unique_ptr<Backend> backend) {
    const bool general = backend->traits().name.find("general") != std::string::npos;
    const std::string index = std::to_string((*counts)[general ? 1 : 0]++);
    if (environment("FAULTY_RANK").value_or(index) != index) return backend;
    if (const auto fault = environment(general ? "GENERAL_KERNEL_FAULT" : "KERNEL_FAULT")) {
      backend = with_kernel_fault(std::move(backend), *fault);
    }
    if (const auto orders = environment("DEVICE_ORDERS")) {
      backend = with_device_faults(std::move(backend), *orders);
    }
    if (const auto file = environment("RECORD_LOGITS")) {
      backend = with_recorded_logits(std::move(backend), *file);
    }
    return backend;
  };
  return real_load(faulty);
}

}  // namespace foveal
