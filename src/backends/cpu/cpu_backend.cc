#include "backends/cpu/cpu_backend.h"

#include <fmt/format.h>

#include <utility>

#include "backends/cpu/delta_rule.h"
#include "backends/cpu/experts.h"
#include "backends/cpu/ops.h"
#include "backends/host/host_backend.h"

namespace foveal {
namespace {

std::string describe(cpu::Context& context, bool general) {
  const int threads = context.pool().threads();
  return fmt::format("cpu ({}, {} thread{}{})", context.kernels().name, threads,
                     threads == 1 ? "" : "s", general ? ", general kernels" : "");
}

class CpuBackend final : public HostBackend {
 public:
  CpuBackend(std::unique_ptr<cpu::Context> context, bool general)
      : HostBackend(describe(*context, general), context->model_type(), cpu::kBlockTokens),
        context_(std::move(context)) {}

  std::unique_ptr<Embedding> make_embedding(const Embedding::Spec& spec) override {
    return cpu::make_embedding(*context_, spec);
  }
  std::unique_ptr<Linear> make_linear(const Linear::Spec& spec) override {
    return cpu::make_linear(*context_, spec);
  }
  std::unique_ptr<Norm> make_norm(const Norm::Spec& spec) override {
    return cpu::make_norm(*context_, spec);
  }
  std::unique_ptr<PagedAttention> make_attention(const PagedAttention::Spec& spec) override {
    return cpu::make_attention(*context_, spec);
  }
  std::unique_ptr<SegmentAttention> make_attention(const SegmentAttention::Spec& spec) override {
    return cpu::make_attention(*context_, spec);
  }
  std::unique_ptr<DeltaRule> make_delta_rule(const DeltaRule::Spec& spec) override {
    return cpu::make_delta_rule(*context_, spec);
  }
  std::unique_ptr<Experts> make_experts(const Experts::Spec& spec) override {
    return cpu::make_experts(*context_, spec);
  }
  std::unique_ptr<Sampler> make_sampler(const Sampler::Spec& spec) override {
    return cpu::make_sampler(*context_, spec);
  }

  void run(const CopyRows& op) override { cpu::run(*context_, op); }
  void run(const BlendRows& op) override { cpu::run(*context_, op); }
  void run(const GateRows& op) override { cpu::run(*context_, op); }
  void run(const CutPatches& op) override { cpu::run(*context_, op); }

 private:
  std::unique_ptr<cpu::Context> context_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options) {
  return std::make_unique<CpuBackend>(std::make_unique<cpu::Context>(options),
                                      options.baseline_kernels);
}

}  // namespace foveal
