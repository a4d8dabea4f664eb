#include "layers/mlp.h"

#include "ops/derived_weights.h"

namespace foveal {
namespace {

GatedMlp::Weights load_gated_mlp(const Loader& in, const GatedMlp::Config& config) {
  const auto input = [&](const char* name, int outputs) {
    return (in / name).projection({outputs, config.channels}, config.bias);
  };
  const Projection down =
      (in / "down_proj").projection({config.channels, config.width}, config.bias);
  if (!config.fused) {
    return GatedMlp::Weights::shard(input("gate_proj", config.width),
                                    input("up_proj", config.width), down, in.rank());
  }
  const Projection both = input("gate_up_proj", 2 * config.width);
  return GatedMlp::Weights::shard(both.outputs({0, config.width}),
                                  both.outputs({config.width, config.width}), down, in.rank());
}

/// `projection` with outputs of zero below its own, up to `rows`.
Projection with_outputs(const Projection& projection, int64_t rows) {
  const Weight& bias = projection.bias;
  return {padded(projection.weight, rows, projection.weight.cols()),
          bias.empty() ? bias : padded(bias, rows, 1)};
}

/// The width that a gated MLP runs at. Up must begin at the edge of an FP8 block; and a GPU's fast
/// GEMMs need rows that start on 16 bytes, which Qwen2.5-VL's tower, of 3,420, does not have.
int64_t padded_width(int64_t width, const WeightFormat& format) {
  if (format.quantized()) return round_up<int64_t>(width, format.group_rows);
  return width % 8 == 0 ? width : round_up<int64_t>(width, 64);
}

}  // namespace

GatedMlp::Weights GatedMlp::Weights::shard(const Projection& gate, const Projection& up,
                                           const Projection& down, Rank rank) {
  const int64_t width = down.weight.cols();
  const int64_t wider = padded_width(width, gate.weight.format());
  if (wider != width && gate.weight.format() == up.weight.format() &&
      gate.weight.format() == down.weight.format()) {
    // The added channels hold activation(0) × 0.
    return shard(with_outputs(gate, wider), with_outputs(up, wider),
                 {padded(down.weight, down.weight.rows(), wider), down.bias}, rank);
  }
  const Shard mine = rank.shard_of_width(down.weight);
  return {Projection::fused({gate.outputs(mine), up.outputs(mine)}), down.inputs(mine, rank)};
}

GatedMlp::GatedMlp(const Loader& in, const Config& config, int max_rows) {
  const auto [gate_and_up, down] = load_gated_mlp(in, config);
  width_ = static_cast<int>(down.weight.cols());
  gate_and_up_ = in.backend().make<Linear>({.weight = gate_and_up.weight,
                                            .bias = gate_and_up.bias,
                                            .activation = config.activation,
                                            .gated = true,
                                            .max_rows = max_rows});
  down_ = in.linear(down, max_rows);
}

Partial GatedMlp::run(const Step& step, Matrix normed) const {
  run(step.workspace, normed, normed);
  return {normed};
}

void GatedMlp::run(Workspace& workspace, Matrix in, Matrix out) const {
  const Workspace::Scope scope(workspace);
  const Matrix inner = workspace.activations(in.rows, width_);
  gate_and_up_->run_through(*down_, in, inner, out);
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
