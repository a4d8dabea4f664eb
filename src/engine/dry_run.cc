#include "engine/dry_run.h"

#include <utility>

#include "ops/collective.h"
#include "ops/dequantizing.h"
#include "runner/passes.h"

namespace foveal {
namespace {

/// Lists each type of output that it is asked for, which its spec does not say.
struct ListedLinear final : Linear {
  ListedLinear(Spec given, KernelSpecs& all) : spec(std::move(given)), kernels(all) {}
  void run(Matrix, Matrix out) const override { kernels.add(KernelSpecs::Gemm{spec, {out.dtype}}); }

  Spec spec;
  KernelSpecs& kernels;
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

  std::unique_ptr<Op> make(const OpSpec& spec) override {
    return std::visit(
        [&](const auto& each) {
          for (const Weight& weight : each.weights())
            weight_bytes_ += weight.bytes(traits_.model_type);
          return make_idle(each);
        },
        spec);
  }

  void run(const RowOp& op) override {
    std::visit([&](const auto& each) { kernels_.add(each); }, op);
  }

  // Only a runner asks for these, and a dry run has none.
  std::unique_ptr<Event> make_event() override { return nullptr; }
  std::unique_ptr<Stopwatch> make_stopwatch() override { return nullptr; }
  std::unique_ptr<Graph> capture(const std::function<void()>&) override { return nullptr; }

 private:
  template <class Spec>
  std::unique_ptr<Op> make_idle(const Spec& spec) {
    kernels_.add(spec);
    return std::make_unique<typename Spec::Interface::Idle>();
  }

  std::unique_ptr<Op> make_idle(const Embedding::Spec& spec) {
    KernelSpecs::Lookup lookup{.spec = spec};
    if (const auto* head =
            dynamic_cast<const ListedLinear*>(std::exchange(lookup.spec.tied, nullptr))) {
      lookup.spec.table = head->spec.weight;
      lookup.tied_max_rows = head->spec.max_rows;
    }
    kernels_.add(lookup);
    return std::make_unique<Embedding::Idle>();
  }

  std::unique_ptr<Op> make_idle(const Linear::Spec& spec) {
    // Quantized layers share a buffer to dequantize into, but one that is larger than all before it
    // allocates another.
    const Weight& weight = spec.weight;
    const bool buffered =
        weight.is_fp8() ||
        (weight.format().four_bits() && four_bit_weight_has_buffer(weight.rows(), spec.gated));
    if (buffered && weight.size() > largest_buffered_size_) {
      largest_buffered_size_ = weight.size();
      dequantize_bytes_ += largest_buffered_size_ * size_of(traits_.model_type);
    }
    kernels_.add(KernelSpecs::Gemm{spec});
    return std::make_unique<ListedLinear>(spec, kernels_);
  }

  Traits traits_;
  KernelSpecs kernels_;
  uint64_t weight_bytes_ = 0;
  uint64_t dequantize_bytes_ = 0;
  int64_t largest_buffered_size_ = 0;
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
  const WorkspaceBytes workspaces = measure_workspaces(backend, model, limits, layout);
  if (rank.index == 0) {
    backend.kernels().add(Sampler::Spec{.vocabulary = family.vocabulary_size(),
                                        .state_rows = limits.sequences,
                                        .max_rows = limits.logit_rows});
  }
  return {backend.weight_bytes(), workspaces, backend.dequantize_bytes(),
          std::move(backend.kernels())};
}

}  // namespace foveal
