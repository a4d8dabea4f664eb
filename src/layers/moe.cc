#include "layers/moe.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "layers/mlp.h"
#include "ops/derived_weights.h"

namespace foveal {
namespace {

using MoeConfig = Moe::Config;

Experts::Expert shard_of_expert(const Projection& gate, const Projection& up,
                                const Projection& down, Rank rank) {
  GatedMlp::Weights shard = GatedMlp::Weights::shard(gate, up, down, rank);
  return {std::move(shard.gate_and_up.weight), std::move(shard.down.weight)};
}

/// One expert stored as three matrices, like a dense MLP.
Experts::Expert load_separate_expert(const Loader& in, int channels, int width) {
  return shard_of_expert((in / "gate_proj").projection({width, channels}, false),
                         (in / "up_proj").projection({width, channels}, false),
                         (in / "down_proj").projection({channels, width}, false), in.rank());
}

/// Whether fused experts are stored [inputs, outputs]. Checkpoints of one family come both ways and
/// do not say which; but the two tensors cannot both be square, so their shapes always tell.
bool stores_inputs_first(const Loader& in, const MoeConfig& config) {
  return config.width != config.channels
             ? in.stored_shape("down_proj") == Shape{config.experts, config.width, config.channels}
             : in.stored_shape("gate_up_proj") ==
                   Shape{config.experts, config.channels, 2 * config.width};
}

/// Experts stored fused, in two tensors that hold them all.
std::vector<Experts::Expert> load_fused_experts(const Loader& in, const MoeConfig& config) {
  const bool inputs_first = stores_inputs_first(in, config);
  const std::vector<Weight> gates_and_ups =
      in.matrices("gate_up_proj", config.experts, 2 * config.width, config.channels, inputs_first);
  const std::vector<Weight> downs =
      in.matrices("down_proj", config.experts, config.channels, config.width, inputs_first);

  std::vector<Experts::Expert> experts;
  for (int i = 0; i < config.experts; ++i) {
    const Projection both{.weight = gates_and_ups[i], .may_cut_blocks = in.rank().count == 1};
    // An unsharded transposed matrix is read in one piece instead of in strips.
    const bool whole = in.rank().count == 1 && config.width % both.weight.format().group_rows == 0;
    experts.push_back(whole ? Experts::Expert{both.weight, downs[i]}
                            : shard_of_expert(both.outputs({0, config.width}),
                                              both.outputs({config.width, config.width}),
                                              {downs[i]}, in.rank()));
  }
  return experts;
}

std::vector<Experts::Expert> load_routed_experts(const Loader& in, const MoeConfig& config) {
  const bool separate = (in / 0 / "gate_proj").stores_weight() ||
                        (in / (config.experts - 1) / "down_proj").stores_weight();
  if (!separate) return load_fused_experts(in, config);
  std::vector<Experts::Expert> experts;
  experts.reserve(config.experts);
  for (int i = 0; i < config.experts; ++i) {
    experts.push_back(load_separate_expert(in / i, config.channels, config.width));
  }
  return experts;
}

/// Gives all the matrices of `experts` one format: the same with the smallest of their groups, or
/// else the model's type.
void unify_formats(std::span<Experts::Expert> experts) {
  const auto for_each_matrix = [&](const auto& visit) {
    for (Experts::Expert& expert : experts) {
      visit(expert.gate_and_up);
      visit(expert.down);
    }
  };
  WeightFormat common = experts.front().down.format();
  for_each_matrix([&](const Weight& weight) {
    if (weight.format().element != WeightFormat::Element::kInt4) return;
    common.group_cols = std::min(common.group_cols, weight.format().group_cols);
  });
  bool alike = true;
  for_each_matrix([&](Weight& weight) {
    if (weight.format().element == common.element) weight = regrouped(weight, common.group_cols);
    alike &= weight.format() == common;
  });
  if (alike) return;
  warn_of_dequantizing();
  for_each_matrix([](Weight& weight) { weight = dequantized(weight); });
}

}  // namespace

std::vector<Experts::Expert> load_experts(const Loader& in, int count, int channels, int width) {
  std::vector<Experts::Expert> experts =
      load_routed_experts(in, {.channels = channels, .experts = count, .width = width});
  unify_formats(experts);
  return experts;
}

Moe::Moe(const Loader& in, const Config& config) {
  const int tokens = in.limits().tokens;
  Experts::Spec spec{
      .router = (in / "gate").weight({config.experts, config.channels}),
      .routed = load_experts(in / "experts", config.experts, config.channels, config.width),
      .active = config.active,
      .renormalize = config.renormalize,
      .activation = config.activation,
      .max_rows = tokens};
  if (config.shared_width > 0) {
    const Weight gate = (in / "shared_expert_gate").weight({1, config.channels});
    const Experts::Expert& like = spec.routed.front();
    Experts::Expert shared =
        load_separate_expert(in / "shared_expert", config.channels, config.shared_width);
    shared.gate_and_up = regrouped(shared.gate_and_up, like.down.format().group_cols);
    if (shared == like) {
      spec.shared_gate = gate;
      spec.shared = std::move(shared);
    } else {
      const auto width = static_cast<int>(shared.down.cols());
      dense_ = {width,
                in.backend().make<Linear>({.weight = shared.gate_and_up,
                                           .activation = config.activation,
                                           .gated = true,
                                           .max_rows = tokens}),
                in.linear({repeated(gate, {width, 1}, width, config.channels)}, tokens),
                in.linear({shared.down}, tokens)};
    }
  }
  experts_ = in.backend().make<Experts>(spec);
}

Partial Moe::run(const Step& step, Matrix normed) const {
  if (!dense_) {
    experts_->run(normed, normed);
    return {normed};
  }
  const Workspace::Scope scope(step.workspace);
  Backend& backend = step.workspace.backend();
  const Matrix inner = step.workspace.activations(normed.rows, dense_->width);
  const Matrix logits = step.workspace.activations(normed.rows, dense_->width);
  const Matrix shared = step.workspace.activations(normed.rows, normed.cols);
  dense_->gate_and_up->run(normed, inner);
  dense_->weight_logit->run(normed, logits);
  backend.run(GateRows{.gates = logits, .to = inner});
  dense_->down->run(inner, shared);
  experts_->run(normed, normed);
  backend.run(CopyRows{.from = shared, .to = normed, .count = normed.rows, .add = true});
  return {normed};
}

}  // namespace foveal
