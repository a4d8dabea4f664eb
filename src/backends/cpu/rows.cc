// Norms, and the ops that move rows about.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cpu/ops.h"
#include "base/error.h"

namespace foveal::cpu {
namespace {

class CpuNorm final : public Norm {
 public:
  CpuNorm(Context& context, const Spec& spec) : context_(context), norm_(context, spec) {}

  void run(Matrix in, Matrix out) const override {
    FOVEAL_CHECK(in.cols == norm_.channels() && out.cols == in.cols);
    context_.for_each_row(in.rows, in.cols,
                          [&](int row) { norm_.apply(row_of(in, row), row_of(out, row)); });
  }

  void add_and_run(Matrix stream, Matrix branch, Matrix out) const override {
    FOVEAL_CHECK(stream.cols == norm_.channels() && out.cols == stream.cols);
    context_.for_each_row(stream.rows, stream.cols, [&](int row) {
      context_.kernels().add_scaled(1, row_of(branch, row), row_of(stream, row), stream.cols);
      norm_.apply(row_of(stream, row), row_of(out, row));
    });
  }

  Matrix join(const Junction& junction) const override {
    return join_in_steps(junction, [&](const auto& op) { cpu::run(context_, op); });
  }

 private:
  Context& context_;
  RowNorm norm_;
};

float gate_of(GateRows::Gate gate, float x) {
  using enum GateRows::Gate;
  if (gate == kSigmoid) return 1 / (1 + std::exp(-x));
  if (gate == kNormalDistribution) return std::erfc(-0.70710678f * x) / 2;
  return gate == kGeluTanh ? x / (1 + std::exp(-1.5957691f * (x + 0.044715f * x * x * x))) : x;
}

}  // namespace

RowNorm::RowNorm(const Context& context, const Norm::Spec& spec)
    : kernels_(context.kernels()),
      weight_(spec.weight.to_floats(context.model_type())),
      bias_(spec.bias.to_floats(context.model_type())),
      epsilon_(spec.epsilon),
      centered_(spec.kind == Norm::Kind::kLayer) {
  for (float& weight : weight_) weight += spec.weight_offset;
}

void RowNorm::apply(const float* from, float* to) const {
  kernels_.normalize({.weight = weight_.data(),
                      .bias = bias_.empty() ? nullptr : bias_.data(),
                      .channels = channels(),
                      .epsilon = epsilon_,
                      .centered = centered_},
                     from, to);
}

std::unique_ptr<Norm> make(Context& context, const Norm::Spec& spec) {
  return std::make_unique<CpuNorm>(context, spec);
}

void run(Context& context, const CopyRows& op) {
  context.for_each_row(op.count, op.to.cols, [&](int i) {
    const float* from = row_of(op.from, op.from_rows != nullptr ? op.from_rows[i] : i);
    float* to = row_of(op.to, op.to_rows != nullptr ? op.to_rows[i] : i);
    if (op.add) {
      context.kernels().add_scaled(1, from, to, op.to.cols);
    } else {
      std::memmove(to, from, op.to.cols * sizeof(float));
    }
  });
}

void run(Context& context, const BlendRows& op) {
  context.for_each_row(op.to.rows, op.to.cols * op.taps, [&](int64_t i) {
    for (int64_t tap = i * op.taps; tap < (i + 1) * op.taps; ++tap) {
      context.kernels().add_scaled(op.weights[tap], row_of(op.from, op.rows[tap]), row_of(op.to, i),
                                   op.to.cols);
    }
  });
}

void run(Context& context, const GateRows& op) {
  context.for_each_row(op.to.rows, op.to.cols, [&](int row) {
    const float* gates = row_of(op.gates, row);
    float* to = row_of(op.to, row);
    for (int i = 0; i < op.to.cols; ++i) to[i] *= gate_of(op.gate, gates[i]);
  });
}

void run(Context& context, const ScaleRows& op) {
  // The soft cap's kernel takes whole panels, so a row goes through a buffer in pieces.
  constexpr int kPiece = 64 * kPanel;
  const int pieces = ceil_div(op.to.cols, kPiece);
  context.for_each_row(op.to.rows * pieces, std::min(op.to.cols, kPiece), [&](int task) {
    const int first = task % pieces * kPiece;
    const int count = std::min(kPiece, op.to.cols - first);
    const float* from = row_of(op.from, task / pieces) + first;
    float values[kPiece];
    for (int i = 0; i < count; ++i) values[i] = std::clamp(op.scale * from[i], op.low, op.high);
    if (op.soft_cap > 0) {
      std::fill(values + count, values + round_up(count, kPanel), 0);
      context.kernels().cap_scores(op.soft_cap, values, round_up(count, kPanel));
    }
    float* to = row_of(op.to, task / pieces) + first;
    // The vector tanh is free to drop a NaN.
    for (int i = 0; i < count; ++i) to[i] = std::isnan(from[i]) ? from[i] : values[i];
  });
}

void run(Context& context, const CutPatches& op) {
  float levels[3][256];
  for (int channel = 0; channel < 3; ++channel) {
    for (int sample = 0; sample < 256; ++sample) {
      levels[channel][sample] = (sample / 255.0 - op.mean[channel]) / op.deviation[channel];
    }
  }
  const int side = op.patch_size;
  const int merge = op.merge_size;
  const int blocks_across = op.width / (side * merge);
  const int frame_patches = (op.height / side) * (op.width / side);
  context.for_each_row(
      ceil_div(op.frames, op.temporal_size) * frame_patches, op.to.cols, [&](int row) {
        const int first_frame = row / frame_patches * op.temporal_size;
        const int block = row % frame_patches / (merge * merge);
        const int top = (block / blocks_across * merge + row / merge % merge) * side;
        const int left = (block % blocks_across * merge + row % merge) * side;
        const int step = op.channels_last ? 3 : 1;
        for (int channel = 0; channel < 3; ++channel) {
          float* to = row_of(op.to, row) + channel * (op.channels_last ? 1 : op.to.cols / 3);
          int place = 0;
          for (int time = 0; time < op.temporal_size; ++time) {
            const int64_t frame = std::min(first_frame + time, op.frames - 1);
            for (int y = top; y < top + side; ++y) {
              const uint8_t* line = op.pixels + ((frame * op.height + y) * op.width + left) * 3;
              for (int x = 0; x < side; ++x)
                to[step * place++] = levels[channel][line[3 * x + channel]];
            }
          }
        }
      });
}

}  // namespace foveal::cpu
