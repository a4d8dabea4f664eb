// The ops that hold large weights: linear, embedding and experts.

#include <array>
#include <cmath>
#include <functional>

#include "backends/reference/experts.h"
#include "kernel_check/op_check.h"

namespace foveal::kernel_check {
namespace {

/// A brief check shrinks a weight's rows, an expert's width and the number of experts to these.
constexpr int kBriefOutputs = 256;
constexpr int kBriefWidth = kScaleBlock;
constexpr int kBriefExperts = 16;

/// Router logits closer than this may change order under float32 sums.
constexpr double kRouterTie = 1e-3;

Weight stack(const Weight& top, const Weight& bottom) {
  return Weight::stacked(std::array{top, bottom});
}

/// The noise that rounding a GEMM's input to E4M3 leaves: 0.42 roundoffs (see Tolerance::of).
constexpr double kE4m3Noise = 0.42 * 0x1p-4;

/// The small layer (see tiling.h) for one like `spec`, whose weight has the format, with `inputs`.
Linear::Spec distinct_layer(Linear::Spec spec, uint64_t seed, int inputs) {
  const int rows = kDistinctOutputs * (spec.gated ? 2 : 1);
  spec.weight = gemm_weight(seed, rows, inputs, spec.weight.format());
  if (!spec.bias.empty()) spec.bias = random_weight(seed + 1, rows, 1, 0, 0.5f);
  return spec;
}

Linear::Spec whole_layer(Linear::Spec distinct, const Tiling& outputs) {
  Tiling rows = outputs;
  if (distinct.gated) append(rows, outputs, static_cast<int>(distinct.weight.rows() / 2));
  distinct.weight = tiled(distinct.weight, rows);
  if (!distinct.bias.empty()) distinct.bias = tiled(distinct.bias, rows);
  return distinct;
}

/// A layer of the reference, which takes and gives host memory.
class HostLayer {
 public:
  HostLayer(Backend& reference, Linear::Spec spec)
      : outputs_(static_cast<int>(spec.weight.rows()) / (spec.gated ? 2 : 1)) {
    spec.max_rows = 1;
    op_ = reference.make<Linear>(spec);
  }

  std::vector<float> operator()(std::span<float> in) const {
    std::vector<float> out(outputs_);
    op_->run({.data = in.data(), .rows = 1, .cols = static_cast<int>(in.size())},
             {.data = out.data(), .rows = 1, .cols = outputs_});
    return out;
  }

 private:
  int outputs_;
  std::unique_ptr<Linear> op_;
};

std::vector<float> expanded(std::span<const float> distinct, const Tiling& tiling) {
  std::vector<float> whole;
  for (const Run& run : tiling) {
    const std::span<const float> values = distinct.subspan(run.first, run.count);
    whole.insert(whole.end(), values.begin(), values.end());
  }
  return whole;
}

/// Experts that are all tiled from one small expert, each in a different order.
struct ExpertKind {
  ExpertKind(uint64_t seed, const Experts::Expert& like, Activation activation,
             const Setting& setting)
      : channels(static_cast<int>(like.down.rows())),
        width(setting.shortened(like.down.cols(), kBriefWidth)),
        gate_and_up(distinct_layer(
            {.weight = like.gate_and_up, .activation = activation, .gated = true}, seed, channels)),
        down(distinct_layer({.weight = like.down}, seed + 1, width)) {}

  Tiling hidden(int expert) const { return tile_outputs(2 * expert, width); }
  Tiling outputs(int expert) const { return tile_outputs(2 * expert + 1, channels); }

  Experts::Expert whole(int expert) const {
    return {whole_layer(gate_and_up, hidden(expert)).weight,
            whole_layer(down, outputs(expert)).weight};
  }

  int channels;
  int width;
  Linear::Spec gate_and_up;
  Linear::Spec down;
};

/// The reference's sum over experts of one kind.
class HostExperts {
 public:
  HostExperts(Backend& reference, const ExpertKind& kind)
      : kind_(kind), gate_and_up_(reference, kind.gate_and_up), down_(reference, kind.down) {}

  void add(std::span<float> in, std::span<const reference::ExpertChoice> choices,
           std::span<float> sum) const {
    const std::vector<float> distinct = gate_and_up_(in);
    for (const auto [expert, weight] : choices) {
      std::vector<float> hidden = expanded(distinct, kind_.hidden(expert));
      const std::vector<float> out = expanded(down_(hidden), kind_.outputs(expert));
      for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * out[i];
    }
  }

 private:
  const ExpertKind& kind_;
  HostLayer gate_and_up_;
  HostLayer down_;
};

class MoeCase {
 public:
  MoeCase(const Experts::Spec& like, const Setting& setting)
      : setting_(setting), routed_(1, like.routed.front(), like.activation, setting) {
    auto experts = static_cast<int>(like.routed.size());
    if (!setting.whole) experts = std::min(experts, std::max(kBriefExperts, 2 * like.active));
    spec_ = {.router = gemm_weight(3, experts, routed_.channels),
             .active = like.active,
             .renormalize = like.renormalize,
             .activation = like.activation,
             .max_rows = like.max_rows,
             // The logits here have a deviation of 1, which a model's own scale would flatten.
             .router_scale = like.router_scale == 1 ? 1 : 0.5f};
    if (!like.expert_scales.empty()) spec_.expert_scales = random_weight(8, 1, experts, 1, 0.5f);
    if (like.shared_gate.empty()) return;
    shared_.emplace(4, like.shared, like.activation, setting);
    spec_.shared_gate = gemm_weight(6, 1, routed_.channels);
  }

  void expect(CheckContext& context) const {
    Backend& backend = context.backend();
    const HostLayer router(
        backend, {.weight = shared_ ? stack(spec_.router, spec_.shared_gate) : spec_.router});
    const HostExperts routed(backend, routed_);
    std::optional<HostExperts> shared;
    if (shared_) shared.emplace(backend, *shared_);
    Table rows = inputs();
    for (int row = 0; row < rows.rows; ++row) {
      const std::span in(rows.row(row), rows.cols);
      const std::vector<float> scores = router(in);
      std::vector<double> logits(scores.begin(), scores.begin() + spec_.router.rows());
      std::vector<float> sum(rows.cols);
      routed.add(in, reference::choose_experts(logits, spec_, setting_.model_type), sum);
      if (shared) {
        const reference::ExpertChoice gated{0, 1 / (1 + std::exp(-double{scores.back()}))};
        shared->add(in, {&gated, 1}, sum);
      }
      std::ranges::sort(logits, std::greater());
      context.note("", {row, row}, sum).open =
          spec_.active < std::ssize(logits) &&
          logits[spec_.active - 1] - logits[spec_.active] < kRouterTie;
    }
  }

  void run(CheckContext& context) const {
    Experts::Spec spec = spec_;
    for (int i = 0; i < spec.router.rows(); ++i) spec.routed.push_back(routed_.whole(i));
    if (shared_) spec.shared = shared_->whole(0);
    const std::unique_ptr<Experts> op = context.backend().make<Experts>(spec);
    context.backend().finish_loading();
    const std::vector<int> counts = setting_.row_counts(spec.max_rows);
    const Matrix pattern = context.matrix(inputs(), context.activation_type());
    const Matrix buffer = context.matrix(counts.back(), pattern.cols, pattern.dtype);
    for (const int rows : counts) {
      const Matrix values = context.filled(buffer, rows, pattern);
      op->run(values, values);
      context.observe(at_rows(rows), values, kPeriod);
    }
  }

 private:
  Table inputs() const {
    return random_table(7, kPeriod, routed_.channels, setting_.activation_type);
  }

  Setting setting_;
  Experts::Spec spec_;  // Without its experts.
  ExpertKind routed_;
  std::optional<ExpertKind> shared_;
};

}  // namespace

OpCheck make_check(const KernelSpecs::Gemm& gemm, const Setting& setting) {
  const Linear::Spec& like = gemm.spec;
  const auto inputs = static_cast<int>(like.weight.cols());
  const int outputs = setting.shortened(like.weight.rows() / (like.gated ? 2 : 1), kBriefOutputs);
  const Linear::Spec distinct = distinct_layer(like, 1, inputs);
  const Tiling columns = tile_outputs(3, outputs);
  const auto values = [=] { return random_table(4, kPeriod, inputs, setting.activation_type); };
  const std::set<DType> out_types =
      gemm.out_types.empty() ? std::set{setting.activation_type} : gemm.out_types;

  const auto expect = [=](CheckContext& context) {
    const HostLayer layer(context.backend(), distinct);
    Table in = values();
    for (int row = 0; row < in.rows; ++row) {
      context.note("", {row, row}, layer(std::span(in.row(row), in.cols)));
    }
  };
  const auto run = [=](CheckContext& context) {
    const std::unique_ptr<Linear> op =
        context.backend().make<Linear>(whole_layer(distinct, columns));
    context.backend().finish_loading();
    const std::vector<int> counts = setting.row_counts(distinct.max_rows);
    const Matrix pattern = context.matrix(values(), setting.activation_type);
    const Matrix in_buffer = context.matrix(counts.back(), inputs, pattern.dtype);
    for (const DType out_type : out_types) {
      const Matrix out_buffer = context.matrix(counts.back(), outputs, out_type);
      for (const int rows : counts) {
        const Matrix out = context.cleared(out_buffer, rows);
        op->run(context.filled(in_buffer, rows, pattern), out);
        context.observe(at_rows(rows), out, kPeriod);
      }
    }
  };
  // Sums may be rounded before an activation or a gate, and so may a dequantized weight. Both
  // sides round the same inputs to FP8 alike, so W8A8 adds nothing.
  const bool plain = like.activation == Activation::kNone && !like.gated;
  const double roundoffs =
      (plain ? 1.5 : 3) * (like.weight.format().quantized() ? std::sqrt(2.0) : 1);
  return {expect, run, Tolerance::of(roundoffs, setting.activation_type), columns};
}

OpCheck make_check(const KernelSpecs::Lookup& lookup, const Setting& setting) {
  const int tokens = setting.shortened(lookup.spec.table.rows(), kBriefOutputs);
  const auto channels = static_cast<int>(lookup.spec.table.cols());
  const auto with_tie = [&](int tied_max_rows) {
    return [=, first = lookup.spec.first_id, scale = lookup.spec.scale](CheckContext& context) {
      Backend& backend = context.backend();
      const Weight table = random_weight(1, tokens, channels);
      const std::unique_ptr<Linear> head =
          tied_max_rows > 0 ? backend.make<Linear>({.weight = table, .max_rows = tied_max_rows})
                            : nullptr;
      const std::unique_ptr<Embedding> op =
          backend.make<Embedding>({head ? Weight() : table, head.get(), first, scale});
      backend.finish_loading();
      // Both ends of the table, a token of another rank, and one that only the device has seen.
      const std::vector<TokenId> ids{first, first + tokens - 1, first + tokens, -2};
      const Matrix out = context.matrix(static_cast<int>(ids.size()), channels, DType::kFloat32);
      op->run(context.upload(ids), context.upload<TokenId>({first, first + tokens / 2}), out);
      context.observe(at_rows(out.rows), out, out.rows);
    };
  };
  return {with_tie(0), with_tie(lookup.tied_max_rows), Tolerance::of(1.5, DType::kFloat32)};
}

OpCheck make_check(const Experts::Spec& spec, const Setting& setting) {
  const auto moe = std::make_shared<const MoeCase>(spec, setting);
  // Hidden values, each expert's result and the sum are rounded, as dequantized weights may be.
  Tolerance tolerance = Tolerance::of(4, setting.activation_type);
  // Under W8A8, a hidden value that differs by a 16-bit rounding may fall on the other side of an
  // E4M3 step. That leaves about 0.6 of the E4M3 rounding's own noise; two roundings that have
  // nothing in common would leave 1.4.
  if (spec.routed.front().down.format().fp8_activations) tolerance.noise += 2 * kE4m3Noise;
  return {[moe](CheckContext& context) { moe->expect(context); },
          [moe](CheckContext& context) { moe->run(context); }, tolerance};
}

}  // namespace foveal::kernel_check
