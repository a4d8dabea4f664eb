#include "models/gemma4/vision_block.h"

#include <algorithm>
#include <string>
#include <utility>

#include "layers/rope.h"

namespace foveal {
namespace {

// This tower rotates each half of a head by itself, the first by x and the second by y. Swapping a
// head's second and third quarters, in queries and keys alike, makes that an ordinary rope.

Projection with_quarters_swapped(const Projection& whole, int head_size) {
  const int quarter = head_size / 4;
  std::vector<Projection> parts;
  for (int head = 0; head < whole.weight.rows(); head += head_size) {
    for (const int i : {0, 2, 1, 3}) parts.push_back(whole.outputs({head + i * quarter, quarter}));
  }
  return Projection::fused(parts);
}

Norm::Spec with_quarters_swapped(Norm::Spec norm) {
  std::vector<float> weights = norm.weight.to_floats(DType::kFloat32);
  const int64_t quarter = norm.weight.size() / 4;
  std::swap_ranges(&weights[quarter], &weights[2 * quarter], &weights[2 * quarter]);
  norm.weight = {std::move(weights), 1, 4 * quarter};
  return norm;
}

SegmentAttention::Spec gemma4_tower_attention(const Loader& in, const Gemma4VisionConfig& config,
                                              int max_patches) {
  const int size = config.heads.size;
  const auto norm = [&](const char* name) {
    return with_quarters_swapped(
        (in / name).norm_spec(Norm::Kind::kRms, size, config.norm_epsilon));
  };
  Rope rope = axial_rope(size, config.rope_theta);
  std::ranges::reverse(rope.axes);
  return {.heads = config.heads,
          .rope = std::move(rope),
          .max_tokens = max_patches,
          .query_norm = norm("q_norm"),
          .key_norm = norm("k_norm"),
          .value_norm = weightless_norm(size, config.norm_epsilon)};
}

ScaleRows read_clamp(const Loader& in, const std::string& side) {
  return {.low = in.scalar(side + "_min", -INFINITY), .high = in.scalar(side + "_max", INFINITY)};
}

}  // namespace

Gemma4VisionBlock::Gemma4VisionBlock(const Loader& in, const Gemma4VisionConfig& config,
                                     int max_patches)
    : heads_(config.heads), mlp_width_(config.mlp_width) {
  struct Part {
    const char* name;
    int outputs;
    bool rotated = false;
  };
  const auto load = [&](std::initializer_list<Part> parts, int inputs, bool gated = false) {
    Linears linears;
    std::vector<Projection> projections;
    for (const auto& [name, outputs, rotated] : parts) {
      const Loader own = in / name;
      const Projection stored = (own / "linear").projection({outputs, inputs}, false);
      projections.push_back(rotated ? with_quarters_swapped(stored, heads_.size) : stored);
      if (!config.clipped) continue;
      linears.push_back({in.linear(projections.back(), max_patches), outputs,
                         read_clamp(own, "input"), read_clamp(own, "output")});
    }
    if (config.clipped) return linears;
    const Weight fused = Projection::fused(projections).weight;
    const Activation activation = gated ? Activation::kGeluTanh : Activation::kNone;
    linears.push_back({in.backend().make<Linear>({fused, {}, activation, gated, max_patches}),
                       static_cast<int>(fused.rows()) / (gated ? 2 : 1)});
    return linears;
  };
  const auto norm = [&](const char* name) {
    return (in / name).norm(Norm::Kind::kRms, config.channels, config.norm_epsilon);
  };
  const int queries = heads_.query * heads_.size;
  const int keys = heads_.key_value * heads_.size;
  before_attention_ = norm("input_layernorm");
  qkv_ = load({{"self_attn.q_proj", queries, true},
               {"self_attn.k_proj", keys, true},
               {"self_attn.v_proj", keys}},
              config.channels);
  attention_ = in.backend().make<SegmentAttention>(
      gemma4_tower_attention(in / "self_attn", config, max_patches));
  output_ = load({{"self_attn.o_proj", config.channels}}, queries);
  after_attention_ = norm("post_attention_layernorm");
  before_mlp_ = norm("pre_feedforward_layernorm");
  gate_and_up_ =
      load({{"mlp.gate_proj", mlp_width_}, {"mlp.up_proj", mlp_width_}}, config.channels, true);
  down_ = load({{"mlp.down_proj", config.channels}}, mlp_width_);
  after_mlp_ = norm("post_feedforward_layernorm");
}

void Gemma4VisionBlock::project(Workspace& workspace, const Linears& parts, Matrix in, Matrix out) {
  const auto clamp = [&](ScaleRows op, Matrix from, Matrix to) {
    op.from = from;
    op.to = to;
    workspace.backend().run(op);
    return to;
  };
  int first = 0;
  for (const auto& [linear, outputs, input_clamp, output_clamp] : parts) {
    const Workspace::Scope scope(workspace);
    const Matrix own = out.col_range(std::exchange(first, first + outputs), outputs);
    linear->run(input_clamp ? clamp(*input_clamp, in, workspace.activations(in.rows, in.cols)) : in,
                own);
    if (output_clamp) clamp(*output_clamp, own, own);
  }
}

void Gemma4VisionBlock::run(Workspace& workspace, const DeviceGrid& grid, Residual& stream) const {
  {
    const Workspace::Scope scope(workspace);
    const Matrix normed = stream.normed(*before_attention_);
    const Matrix qkv = workspace.activations(normed.rows, qkv_channels(heads_));
    const Matrix attended = workspace.activations(normed.rows, heads_.query * heads_.size);
    project(workspace, qkv_, normed, qkv);
    attention_->run(grid.starts, grid.positions, qkv, attended);
    project(workspace, output_, attended, normed);
    stream.add({normed}, after_attention_.get());
  }
  const Workspace::Scope scope(workspace);
  const Matrix normed = stream.normed(*before_mlp_);
  const auto parts = static_cast<int>(gate_and_up_.size());
  const Matrix both = workspace.activations(normed.rows, parts * mlp_width_);
  const Matrix inner = both.col_range(both.cols - mlp_width_, mlp_width_);
  project(workspace, gate_and_up_, normed, both);
  if (parts > 1) {
    workspace.backend().run(
        GateRows{both.col_range(0, mlp_width_), inner, GateRows::Gate::kGeluTanh});
  }
  project(workspace, down_, inner, normed);
  stream.add({normed}, after_mlp_.get());
}

}  // namespace foveal
