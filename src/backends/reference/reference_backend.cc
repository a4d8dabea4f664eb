#include "backends/reference/reference_backend.h"

#include "backends/host/host_backend.h"
#include "backends/reference/delta_rule.h"
#include "backends/reference/experts.h"
#include "backends/reference/ops.h"

namespace foveal {
namespace {

class ReferenceBackend final : public HostBackend {
 public:
  using HostBackend::HostBackend;

  std::unique_ptr<Embedding> make_embedding(const Embedding::Spec& spec) override {
    return reference::make_embedding(spec, traits().model_type);
  }
  std::unique_ptr<Linear> make_linear(const Linear::Spec& spec) override {
    return reference::make_linear(spec, traits().model_type);
  }
  std::unique_ptr<Norm> make_norm(const Norm::Spec& spec) override {
    return reference::make_norm(spec, traits().model_type);
  }
  std::unique_ptr<PagedAttention> make_attention(const PagedAttention::Spec& spec) override {
    return reference::make_attention(spec, traits().model_type, traits().block_tokens);
  }
  std::unique_ptr<SegmentAttention> make_attention(const SegmentAttention::Spec& spec) override {
    return reference::make_attention(spec);
  }
  std::unique_ptr<DeltaRule> make_delta_rule(const DeltaRule::Spec& spec) override {
    return reference::make_delta_rule(spec, traits().model_type);
  }
  std::unique_ptr<Experts> make_experts(const Experts::Spec& spec) override {
    return reference::make_experts(spec, traits().model_type);
  }
  std::unique_ptr<Sampler> make_sampler(const Sampler::Spec& spec) override {
    return reference::make_sampler(spec);
  }

  void run(const CopyRows& op) override { reference::run(op); }
  void run(const BlendRows& op) override { reference::run(op); }
  void run(const GateRows& op) override { reference::run(op); }
  void run(const CutPatches& op) override { reference::run(op); }
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend(DType model_type, int block_tokens) {
  return std::make_unique<ReferenceBackend>("reference", model_type, block_tokens);
}

}  // namespace foveal
