#include "engine/dry_run.h"

#include <utility>

#include "ops/collective.h"
#include "runner/passes.h"

namespace foveal {
namespace {

struct IdleEmbedding : Embedding {
  void run(const TokenId*, const TokenId*, Matrix) const override {}
};

/// Only its callers know the type of its output.
struct IdleLinear : Linear {
  IdleLinear(Spec given, KernelSpecs& all) : spec(std::move(given)), kernels(all) {}
  void run(Matrix, Matrix out) const override { kernels.add(KernelSpecs::Gemm{spec, {out.dtype}}); }

  Spec spec;
  KernelSpecs& kernels;
};

struct IdleNorm : Norm {
  void run(Matrix, Matrix) const override {}
  void add_and_run(Matrix, Matrix, Matrix) const override {}
};

struct IdlePagedAttention : PagedAttention {
  size_t token_bytes() const override { return 1; }
  void run(const DeviceBatch&, KvPages, Matrix, Matrix) const override {}
};

struct IdleSegmentAttention : SegmentAttention {
  void run(Mirrored<int32_t>, const Position*, Matrix, Matrix) const override {}
};

struct IdleDeltaRule : DeltaRule {
  size_t piece_bytes() const override { return 1; }
  void run(const DeviceBatch&, StatePages, const Inputs&, Matrix) const override {}
};

struct IdleExperts : Experts {
  void run(Matrix, Matrix) const override {}
};

struct IdleCollective : Collective {
  void connect() override {}
  bool can_be_captured() const override { return false; }
  void all_reduce(Matrix) override {}
  void gather(const void*, void*, size_t) override {}
  void broadcast(const void*, void*, size_t, int) override {}
  void launch(Graph&) override {}
  void abandon() override {}
};

/// Adds up the weights that it is given, and lists the ops. Its memory is an address that nothing
/// reads or writes.
class DryRunBackend : public Backend {
 public:
  explicit DryRunBackend(Traits traits) : traits_(std::move(traits)) {}

  uint64_t weight_bytes() const { return weight_bytes_; }
  uint64_t dequantize_bytes() const { return dequantize_bytes_; }
  KernelSpecs& kernels() { return kernels_; }

  const Traits& traits() const override { return traits_; }
  MemoryInfo memory() const override { return {}; }
  Buffer allocate(size_t) override {
    return {&nowhere_, [](std::byte*) {}};
  }
  Buffer allocate_host(size_t bytes) override { return allocate(bytes); }
  void upload(void*, const void*, size_t) override {}
  void download(void*, const void*, size_t) override {}
  void copy(void*, const void*, size_t) override {}
  void fill(void*, uint8_t, size_t) override {}
  void finish_loading() override {}
  void run(const CopyRows& op) override { kernels_.add(op); }
  void run(const BlendRows& op) override { kernels_.add(op); }
  void run(const GateRows& op) override { kernels_.add(op); }
  void run(const CutPatches& op) override { kernels_.add(op); }

  std::unique_ptr<Embedding> make_embedding(const Embedding::Spec& spec) override {
    count({spec.table});
    KernelSpecs::Lookup lookup{.spec = spec};
    if (const auto* head =
            dynamic_cast<const IdleLinear*>(std::exchange(lookup.spec.tied, nullptr))) {
      lookup.spec.table = head->spec.weight;
      lookup.tied_max_rows = head->spec.max_rows;
    }
    kernels_.add(lookup);
    return std::make_unique<IdleEmbedding>();
  }
  std::unique_ptr<Linear> make_linear(const Linear::Spec& spec) override {
    count({spec.weight, spec.bias});
    // Layers share that memory, but one that is larger than all before it gets its own.
    if (spec.weight.is_fp8() && spec.weight.size() > largest_fp8_size_) {
      largest_fp8_size_ = spec.weight.size();
      dequantize_bytes_ += largest_fp8_size_ * size_of(traits_.model_type);
    }
    kernels_.add(KernelSpecs::Gemm{spec});
    return std::make_unique<IdleLinear>(spec, kernels_);
  }
  std::unique_ptr<Norm> make_norm(const Norm::Spec& spec) override {
    count({spec.weight, spec.bias});
    kernels_.add(spec);
    return std::make_unique<IdleNorm>();
  }
  std::unique_ptr<PagedAttention> make_attention(const PagedAttention::Spec& spec) override {
    kernels_.add(spec);
    return std::make_unique<IdlePagedAttention>();
  }
  std::unique_ptr<SegmentAttention> make_attention(const SegmentAttention::Spec& spec) override {
    kernels_.add(spec);
    return std::make_unique<IdleSegmentAttention>();
  }
  std::unique_ptr<DeltaRule> make_delta_rule(const DeltaRule::Spec& spec) override {
    count({spec.convolution});
    kernels_.add(spec);
    return std::make_unique<IdleDeltaRule>();
  }
  std::unique_ptr<Experts> make_experts(const Experts::Spec& spec) override {
    count({spec.router, spec.shared_gate, spec.shared.gate_and_up, spec.shared.down});
    for (const Experts::Expert& expert : spec.routed) count({expert.gate_and_up, expert.down});
    kernels_.add(spec);
    return std::make_unique<IdleExperts>();
  }

  // Only a runner asks for these, and models never see one.
  std::unique_ptr<Event> make_event() override { return nullptr; }
  std::unique_ptr<Stopwatch> make_stopwatch() override { return nullptr; }
  std::unique_ptr<Graph> capture(const std::function<void()>&) override { return nullptr; }
  std::unique_ptr<Sampler> make_sampler(const Sampler::Spec&) override { return nullptr; }

 private:
  void count(std::initializer_list<Weight> weights) {
    for (const Weight& weight : weights) weight_bytes_ += weight.bytes(traits_.model_type);
  }

  Traits traits_;
  KernelSpecs kernels_;
  uint64_t weight_bytes_ = 0;
  uint64_t dequantize_bytes_ = 0;
  int64_t largest_fp8_size_ = 0;
  std::byte nowhere_{};
};

}  // namespace

DryRun dry_run_model(const Family& family, TensorStore& tensors, const PassLimits& limits,
                     const Backend::Traits& traits, Rank rank, bool fp8_cache) {
  DryRunBackend backend(traits);
  IdleCollective collective;
  if (rank.collective != nullptr) rank.collective = &collective;
  Loader::Shared shared{backend, tensors, limits, fp8_cache};
  const Model model = family.load(Loader(shared, rank));
  const CacheLayout layout = plan_cache(shared.cache_needs, traits.block_tokens);
  const size_t workspace_bytes = measure_workspace(backend, model, limits, layout);
  if (rank.index == 0) {
    backend.kernels().add(Sampler::Spec{.vocabulary = family.vocabulary_size(),
                                        .state_rows = limits.sequences,
                                        .max_rows = limits.logit_rows});
  }
  return {backend.weight_bytes(), workspace_bytes, backend.dequantize_bytes(),
          std::move(backend.kernels())};
}

}  // namespace foveal
