#include "layers/mlp.h"

namespace foveal {

GatedMlp::GatedMlp(const Loader& in, const Config& config) {
  const Share share = in.rank().share(config.width, "feed-forward channels");
  width_ = share.count;

  const auto input = [&](const char* name) {
    return (in / name).projection({config.width, config.channels}, config.bias).outputs(share);
  };
  const Projection gate_and_up = Projection::fused({input("gate_proj"), input("up_proj")});
  const Projection down = (in / "down_proj")
                              .projection({config.channels, config.width}, config.bias)
                              .inputs(share, in.rank());

  gate_and_up_ = in.backend().make_linear({.weight = gate_and_up.weight,
                                           .bias = gate_and_up.bias,
                                           .activation = config.activation,
                                           .gated = true,
                                           .max_rows = in.limits().tokens});
  down_ = in.linear(down, in.limits().tokens);
}

Partial GatedMlp::run(const Step& step, Matrix normed) const {
  const Workspace::Scope scope(step.workspace);
  const Matrix inner = step.workspace.activations(normed.rows, width_);
  gate_and_up_->run(normed, inner);
  down_->run(inner, normed);
  return {normed};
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
