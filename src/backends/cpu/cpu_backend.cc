#include "backends/cpu/cpu_backend.h"

#include <fmt/format.h>

#include <utility>

#include "backends/cpu/ops.h"
#include "backends/host/host_backend.h"

namespace foveal {
namespace {

std::string describe(cpu::Context& context, bool general) {
  const int threads = context.pool().threads();
  return fmt::format("cpu ({}{}, {} thread{}{})", context.kernels().name,
                     context.uses_amx() ? " and AMX" : "", threads, threads == 1 ? "" : "s",
                     general ? ", general kernels" : "");
}

class CpuBackend final : public HostBackend {
 public:
  CpuBackend(std::unique_ptr<cpu::Context> context, bool general)
      : HostBackend(describe(*context, general), context->model_type(), cpu::kBlockTokens),
        context_(std::move(context)) {}

  std::unique_ptr<Op> make(const OpSpec& spec) override {
    return std::visit(
        [&](const auto& each) -> std::unique_ptr<Op> { return cpu::make(*context_, each); }, spec);
  }

  void run(const RowOp& op) override {
    std::visit([&](const auto& each) { cpu::run(*context_, each); }, op);
  }

 private:
  std::unique_ptr<cpu::Context> context_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options) {
  return std::make_unique<CpuBackend>(std::make_unique<cpu::Context>(options),
                                      options.baseline_kernels);
}

}  // namespace foveal
