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

  std::unique_ptr<Embedding> make_embedding(const Embedding::Spec& given) override {
    Embedding::Spec spec = given;
    if (spec.tied) spec.tied = dynamic_cast<const SpoiledLinear&>(*spec.tied).real.get();
    if (is("embedding_scale")) spec.scale *= 1.002f;
    return inner().make_embedding(spec);
  }

  std::unique_ptr<Linear> make_linear(const Linear::Spec& given) override {
    Linear::Spec spec = given;
    if (is("linear_bias")) spec.bias = {};
    if (is("gate_activation") && spec.gated) spec.activation = Activation::kGeluTanh;
    if (is("fp8_scales") && spec.weight.is_fp8()) {
      std::vector<Weight> codes;
      for (const Weight::Part& part : spec.weight.parts()) {
        const int64_t cols = spec.weight.cols();
        const int64_t first = part.first / cols;
        codes.push_back(Weight(part.values, first + part.rows, cols).row_range(first, part.rows));
      }
      spec.weight = Weight::block_fp8(Weight::stacked(codes), times(spec.weight.scales(), 1.03f));
    }
    auto op = std::make_unique<SpoiledLinear>();
    op->real = inner().make_linear(spec);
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

  std::unique_ptr<Norm> make_norm(const Norm::Spec& given) override {
    Norm::Spec spec = given;
    if (is("norm_epsilon")) spec.epsilon *= 10;
    if (is("norm_kind")) spec.kind = Norm::Kind::kRms;
    return inner().make_norm(spec);
  }

  std::unique_ptr<PagedAttention> make_attention(const PagedAttention::Spec& given) override {
    PagedAttention::Spec spec = given;
    if (is("attention_scale") || is("decode_scale")) spec.scale *= 1.05f;
    if (is("window")) spec.window_tokens = 0;
    if (is("window_edge") && spec.window_tokens > 0) ++spec.window_tokens;
    if (is("soft_cap")) spec.soft_cap = 0;
    if (is("key_norm")) spec.key_norm.reset();
    if (is("rope_axes")) spec.rope.axes.assign(spec.rope.axes.size(), 0);
    if (!is("decode_scale")) return inner().make_attention(spec);
    auto op = std::make_unique<WrongInBatches>();
    op->real = inner().make_attention(given);
    op->wrong = inner().make_attention(spec);
    return op;
  }

  std::unique_ptr<SegmentAttention> make_attention(const SegmentAttention::Spec& given) override {
    SegmentAttention::Spec spec = given;
    if (is("segment_scale")) spec.scale *= 1.05f;
    return inner().make_attention(spec);
  }

  std::unique_ptr<DeltaRule> make_delta_rule(const DeltaRule::Spec& given) override {
    DeltaRule::Spec spec = given;
    if (is("delta_decay")) spec.decay_log = times(spec.decay_log, 0.9f);
    if (!is("delta_state")) return inner().make_delta_rule(spec);
    auto op = std::make_unique<SharedState>();
    op->real = inner().make_delta_rule(spec);
    return op;
  }

  std::unique_ptr<Experts> make_experts(const Experts::Spec& given) override {
    Experts::Spec spec = given;
    if (is("experts_active")) --spec.active;
    if (is("experts_weights")) spec.renormalize = !spec.renormalize;
    if (is("experts_order"))
      std::rotate(spec.routed.begin(), spec.routed.begin() + 1, spec.routed.end());
    if (is("shared_expert")) spec.shared_gate = {};
    return inner().make_experts(spec);
  }

  std::unique_ptr<Sampler> make_sampler(const Sampler::Spec& spec) override {
    auto op = std::make_unique<EditedSampler>();
    op->backend = this;
    op->real = inner().make_sampler(spec);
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

  void run(const CopyRows& given) override {
    CopyRows op = given;
    if (is("copy_add")) op.add = false;
    inner().run(op);
  }

  void run(const BlendRows& given) override {
    BlendRows op = given;
    if (is("blend_tail")) --op.to.rows;
    inner().run(op);
  }

  void run(const GateRows& given) override {
    GateRows op = given;
    if (is("gate_kind")) op.gate = GateRows::Gate::kNormalDistribution;
    inner().run(op);
  }

  void run(const CutPatches& given) override {
    CutPatches op = given;
    if (is("patch_mean")) op.mean[2] += 0.02f;
    inner().run(op);
  }

 private:
  bool is(std::string_view fault) const { return fault_ == fault; }

  std::string fault_;
};

}  // namespace

std::unique_ptr<Backend> with_kernel_fault(std::unique_ptr<Backend> backend, std::string fault) {
  return std::make_unique<KernelFault>(std::move(backend), std::move(fault));
}

}  // namespace foveal
