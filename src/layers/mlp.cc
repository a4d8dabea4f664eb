#include "layers/mlp.h"

namespace foveal {
namespace {

Projection load_gate_and_up(const Loader& in, const GatedMlp::Config& config, Shard shard) {
  const auto input = [&](const char* name, int outputs) {
    return (in / name).projection({outputs, config.channels}, config.bias);
  };
  if (!config.fused) {
    return Projection::fused({input("gate_proj", config.width).outputs(shard),
                              input("up_proj", config.width).outputs(shard)});
  }
  const Projection both = input("gate_up_proj", 2 * config.width);
  return Projection::fused(
      {both.outputs(shard), both.outputs({config.width + shard.first, shard.count})});
}

}  // namespace

GatedMlp::GatedMlp(const Loader& in, const Config& config, int max_rows) {
  const Projection down =
      (in / "down_proj").projection({config.channels, config.width}, config.bias);
  const Shard shard = in.rank().shard_of_width(down.weight);
  width_ = shard.count;

  const Projection gate_and_up = load_gate_and_up(in, config, shard);
  gate_and_up_ = in.backend().make<Linear>({.weight = gate_and_up.weight,
                                            .bias = gate_and_up.bias,
                                            .activation = config.activation,
                                            .gated = true,
                                            .max_rows = max_rows});
  down_ = in.linear(down.inputs(shard, in.rank()), max_rows);
}

Partial GatedMlp::run(const Step& step, Matrix normed) const {
  run(step.workspace, normed, normed);
  return {normed};
}

void GatedMlp::run(Workspace& workspace, Matrix in, Matrix out) const {
  const Workspace::Scope scope(workspace);
  const Matrix inner = workspace.activations(in.rows, width_);
  gate_and_up_->run(in, inner);
  down_->run(inner, out);
}

Mlp::Mlp(const Loader& in, const Projection& first, Activation activation, const Projection& second,
         int max_rows)
    : width_(static_cast<int>(first.weight.rows())),
      first_(in.linear(first, max_rows, activation)),
      second_(in.linear(second, max_rows)) {}

void Mlp::run(Workspace& workspace, Matrix in, Matrix out) const {
  const Workspace::Scope scope(workspace);
  const Matrix inner = workspace.activations(in.rows, width_);
  first_->run(in, inner);
  second_->run(inner, out);
}

}  // namespace foveal
