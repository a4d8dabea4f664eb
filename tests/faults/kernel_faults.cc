// Kernels that are wrong in the ways that real ones have been: slightly, or at some sizes only.

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/faults/faulty_backend.h"
#include "tests/faults/forwarding_backend.h"

namespace foveal {
namespace {

Weight times(const Weight& weight, float factor) {
  std::vector<float> values = weight.to_floats(DType::kFloat32);
  for (float& value : values) value *= factor;
  return {std::move(values), weight.rows(), weight.cols()};
}

/// Calls `spoil` after each run.
struct SpoiledLinear : Linear {
  void run(Matrix in, Matrix out) const override {
    real->run(in, out);
    spoil(out);
  }

  std::unique_ptr<Linear> real;
  std::function<void(Matrix)> spoil;
};

/// `wrong` does the steps in which more than one sequence decodes, and none has a prompt.
struct WrongInBatches : PagedAttention {
  size_t token_bytes() const override { return real->token_bytes(); }
  void run(const DeviceBatch& batch, KvPages pages, Matrix qkv, Matrix out) const override {
    const bool decodes = batch.tokens > 1 && batch.decode_sequences == batch.tokens;
    (decodes ? wrong : real)->run(batch, pages, qkv, out);
  }

  std::unique_ptr<PagedAttention> real;
  std::unique_ptr<PagedAttention> wrong;
};

/// Each token of a step takes the state of the step's first sequence.
struct SharedState : DeltaRule {
  size_t piece_bytes() const override { return real->piece_bytes(); }
  void run(const DeviceBatch& batch, StatePages pages, const Inputs& in,
           Matrix out) const override {
    pages.page_stride = 0;
    real->run(batch, pages, in, out);
  }

  std::unique_ptr<DeltaRule> real;
};

struct EditedSampler : Sampler {
  const TokenId* latest_tokens() const override { return real->latest_tokens(); }
  void start_row(int row, std::span<const TokenId> prompt,
                 std::span<const TokenId> output) override {
    real->start_row(row, prompt, output);
  }
  void run(const Call& call) override {
    std::vector<SampleRow> rows(call.rows.host.begin(), call.rows.host.end());
    for (SampleRow& row : rows) edit(row);
    backend->upload(const_cast<SampleRow*>(call.rows.device), rows.data(),
                    rows.size() * sizeof(SampleRow));
    Call edited = call;
    edited.rows.host = rows;
    real->run(edited);
  }

  Backend* backend = nullptr;
  std::unique_ptr<Sampler> real;
  std::function<void(SampleRow&)> edit;
};

class KernelFault final : public ForwardingBackend {
 public:
  KernelFault(std::unique_ptr<Backend> inner, std::string fault)
      : ForwardingBackend(std::move(inner)), fault_(std::move(fault)) {}

  std::unique_ptr<Op> make(const OpSpec& spec) override {
    return std::visit([&](const auto& each) { return make_faulty(each); }, spec);
  }

  void run(const RowOp& given) override {
    RowOp op = given;
    if (auto* copy = std::get_if<CopyRows>(&op); copy && is("copy_add")) copy->add = false;
    if (auto* blend = std::get_if<BlendRows>(&op); blend && is("blend_tail")) --blend->to.rows;
    if (auto* gate = std::get_if<GateRows>(&op); gate && is("gate_kind")) {
      gate->gate = GateRows::Gate::kNormalDistribution;
    }
    if (auto* cut = std::get_if<CutPatches>(&op); cut && is("patch_mean")) cut->mean[2] += 0.02f;
    inner().run(op);
  }

 private:
  /// For an op that has no faults.
  template <class Spec>
  std::unique_ptr<Op> make_faulty(const Spec& spec) {
    return inner().make(spec);
  }

  std::unique_ptr<Op> make_faulty(const Embedding::Spec& given) {
    Embedding::Spec spec = given;
    if (spec.tied) spec.tied = dynamic_cast<const SpoiledLinear&>(*spec.tied).real.get();
    if (is("embedding_scale")) spec.scale *= 1.002f;
    return inner().make<Embedding>(spec);
  }

  std::unique_ptr<Op> make_faulty(const Linear::Spec& given) {
    Linear::Spec spec = given;
    if (is("linear_bias")) spec.bias = {};
    if (is("gate_activation") && spec.gated) spec.activation = Activation::kGeluTanh;
    const WeightFormat format = spec.weight.format();
    if (is("fp8_scales") && format.quantized()) {
      Weight::Factors factors{spec.weight.scales(), spec.weight.zero_points(),
                              spec.weight.row_scales()};
      Weight& scales = format.row_scales ? factors.row_scales : factors.scales;
      scales = times(scales, 1.03f);
      spec.weight = Weight::quantized(format, spec.weight.codes(), factors);
    }
    auto op = std::make_unique<SpoiledLinear>();
    op->real = inner().make<Linear>(spec);
    op->spoil = [this](Matrix out) {
      const size_t element = size_of(out.dtype);
      if (is("linear_tail") && out.rows > 8 && out.rows % 8 != 0) {
        fill(out.at(out.rows - 1, out.cols - 1), 0, element);
      }
      if (is("linear_one_row") && out.rows == 1) fill(out.at(0, out.cols / 2), 0, element);
      if (is("linear_overrun")) fill(out.at(out.rows), 0, element);
    };
    return op;
  }

  std::unique_ptr<Op> make_faulty(const Norm::Spec& given) {
    Norm::Spec spec = given;
    if (is("norm_epsilon")) spec.epsilon *= 10;
    if (is("norm_kind")) spec.kind = Norm::Kind::kRms;
    return inner().make<Norm>(spec);
  }

  std::unique_ptr<Op> make_faulty(const PagedAttention::Spec& given) {
    PagedAttention::Spec spec = given;
    if (is("attention_scale") || is("decode_scale")) spec.scale *= 1.05f;
    if (is("window")) spec.window_tokens = 0;
    if (is("window_edge") && spec.window_tokens > 0) ++spec.window_tokens;
    if (is("soft_cap")) spec.soft_cap = 0;
    if (is("key_norm")) spec.key_norm.reset();
    if (is("rope_axes")) spec.rope.axes.assign(spec.rope.axes.size(), 0);
    if (!is("decode_scale")) return inner().make(spec);
    auto op = std::make_unique<WrongInBatches>();
    op->real = inner().make<PagedAttention>(given);
    op->wrong = inner().make<PagedAttention>(spec);
    return op;
  }

  std::unique_ptr<Op> make_faulty(const SegmentAttention::Spec& given) {
    SegmentAttention::Spec spec = given;
    if (is("segment_scale")) spec.scale *= 1.05f;
    return inner().make(spec);
  }

  std::unique_ptr<Op> make_faulty(const DeltaRule::Spec& given) {
    DeltaRule::Spec spec = given;
    if (is("delta_decay")) spec.decay_log = times(spec.decay_log, 0.9f);
    if (!is("delta_state")) return inner().make<DeltaRule>(spec);
    auto op = std::make_unique<SharedState>();
    op->real = inner().make<DeltaRule>(spec);
    return op;
  }

  std::unique_ptr<Op> make_faulty(const Experts::Spec& given) {
    Experts::Spec spec = given;
    if (is("experts_active")) --spec.active;
    if (is("experts_weights")) spec.renormalize = !spec.renormalize;
    if (is("experts_order"))
      std::rotate(spec.routed.begin(), spec.routed.begin() + 1, spec.routed.end());
    if (is("shared_expert")) spec.shared_gate = {};
    return inner().make<Experts>(spec);
  }

  std::unique_ptr<Op> make_faulty(const Sampler::Spec& spec) {
    auto op = std::make_unique<EditedSampler>();
    op->backend = this;
    op->real = inner().make<Sampler>(spec);
    op->edit = [this](SampleRow& row) {
      if (is("top_k")) row.top_k = 0;
      if (is("top_p")) row.top_p = 1;
      if (is("min_p")) row.min_p = 0;
      if (is("mask")) row.mask = -1;
      if (is("presence_penalty")) row.presence_penalty = 0;
      if (is("temperature")) row.temperature *= 1.02f;
    };
    return op;
  }

  bool is(std::string_view fault) const { return fault_ == fault; }

  std::string fault_;
};

}  // namespace

std::unique_ptr<Backend> with_kernel_fault(std::unique_ptr<Backend> backend, std::string fault) {
  return std::make_unique<KernelFault>(std::move(backend), std::move(fault));
}

}  // namespace foveal
