#include "layers/moe.h"

#include <vector>

#include "base/error.h"

namespace foveal {
namespace {

using MoeConfig = Moe::Config;

Experts::Expert shard_of_expert(const Weight& gate, const Weight& up, const Weight& down,
                                Rank rank) {
  const Shard shard = rank.shard_of_width(down);
  return {
      Projection::fused({Projection{gate}.outputs(shard), Projection{up}.outputs(shard)}).weight,
      down.col_range(shard.first, shard.count)};
}

/// One expert stored as three tensors, like a dense MLP.
Experts::Expert load_separate_expert(const Loader& in, int channels, int width) {
  return shard_of_expert((in / "gate_proj").projection({width, channels}, false).weight,
                         (in / "up_proj").projection({width, channels}, false).weight,
                         (in / "down_proj").projection({channels, width}, false).weight, in.rank());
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
    const Weight& both = gates_and_ups[i];
    // An unsharded transposed matrix is read in one piece instead of in strips.
    experts.push_back(in.rank().count == 1
                          ? Experts::Expert{both, downs[i]}
                          : shard_of_expert(both.row_range(0, config.width),
                                            both.row_range(config.width, config.width), downs[i],
                                            in.rank()));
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

void require_one_quantization(const Experts::Spec& spec) {
  const bool fp8 = spec.routed.front().down.is_fp8();
  const auto require = [&](const Experts::Expert& expert) {
    if (expert.gate_and_up.is_fp8() != fp8 || expert.down.is_fp8() != fp8) {
      throw LoadError(
          "some of a layer's experts are FP8 and some are not, which is not built; "
          "serve a checkpoint that quantizes them all, or none");
    }
  };
  for (const Experts::Expert& expert : spec.routed) require(expert);
  if (!spec.shared_gate.empty()) require(spec.shared);
}

}  // namespace

Moe::Moe(const Loader& in, const Config& config) {
  Experts::Spec spec{.router = (in / "gate").weight({config.experts, config.channels}),
                     .routed = load_routed_experts(in / "experts", config),
                     .active = config.active,
                     .renormalize = config.renormalize,
                     .activation = config.activation,
                     .max_rows = in.limits().tokens};
  if (config.shared_width > 0) {
    spec.shared_gate = (in / "shared_expert_gate").weight({1, config.channels});
    spec.shared = load_separate_expert(in / "shared_expert", config.channels, config.shared_width);
  }
  require_one_quantization(spec);
  experts_ = in.backend().make<Experts>(spec);
}

Partial Moe::run(const Step& /*step*/, Matrix normed) const {
  experts_->run(normed, normed);
  return {normed};
}

}  // namespace foveal
