#include <algorithm>
#include <cmath>

#include "backends/reference/ops.h"

namespace foveal::reference {
namespace {

void add_scaled(double scale, const Row& from, Row& to) {
  for (size_t i = 0; i < to.size(); ++i) to[i] += scale * from[i];
}

double gate_of(GateRows::Gate gate, double x) {
  using enum GateRows::Gate;
  if (gate == kSigmoid) return 1 / (1 + std::exp(-x));
  if (gate == kNormalDistribution) return std::erfc(-x / std::sqrt(2.0)) / 2;
  return gate == kGeluTanh ? activate(Activation::kGeluTanh, x) : x;
}

Row cut_patch(const CutPatches& op, int first_frame, int top, int left) {
  const int samples = op.temporal_size * op.patch_size * op.patch_size;
  Row patch(3 * samples);
  for (int channel = 0; channel < 3; ++channel) {
    int place = 0;
    for (int time = 0; time < op.temporal_size; ++time) {
      const int64_t frame = std::min(first_frame + time, op.frames - 1);
      for (int y = top; y < top + op.patch_size; ++y) {
        for (int x = left; x < left + op.patch_size; ++x, ++place) {
          const uint8_t sample = op.pixels[((frame * op.height + y) * op.width + x) * 3 + channel];
          patch[op.channels_last ? 3 * place + channel : channel * samples + place] =
              (sample / 255.0 - op.mean[channel]) / op.deviation[channel];
        }
      }
    }
  }
  return patch;
}

}  // namespace

Row load_row(Matrix from, int row) {
  std::vector<float> values(from.cols);
  convert(from.at(row), from.dtype, values.data(), DType::kFloat32, values.size());
  return {values.begin(), values.end()};
}

void store_row(const Row& values, Matrix to, int row) {
  const std::vector<float> floats(values.begin(), values.end());
  convert(floats.data(), DType::kFloat32, to.at(row), to.dtype, floats.size());
}

void run(const CopyRows& op) {
  for (int i = 0; i < op.count; ++i) {
    const int target = op.to_rows != nullptr ? op.to_rows[i] : i;
    Row values = load_row(op.from, op.from_rows != nullptr ? op.from_rows[i] : i);
    if (op.add) add_scaled(1, load_row(op.to, target), values);
    store_row(values, op.to, target);
  }
}

void run(const BlendRows& op) {
  for (int i = 0; i < op.to.rows; ++i) {
    Row sum = load_row(op.to, i);
    for (int tap = i * op.taps; tap < (i + 1) * op.taps; ++tap) {
      add_scaled(op.weights[tap], load_row(op.from, op.rows[tap]), sum);
    }
    store_row(sum, op.to, i);
  }
}

void run(const GateRows& op) {
  for (int row = 0; row < op.to.rows; ++row) {
    const Row gates = load_row(op.gates, row);
    Row values = load_row(op.to, row);
    for (size_t i = 0; i < values.size(); ++i) values[i] *= gate_of(op.gate, gates[i]);
    store_row(values, op.to, row);
  }
}

void run(const ScaleRows& op) {
  for (int row = 0; row < op.to.rows; ++row) {
    Row values = load_row(op.from, row);
    for (double& value : values) {
      value = std::clamp<double>(op.scale * value, op.low, op.high);
      if (op.soft_cap > 0) value = op.soft_cap * std::tanh(value / op.soft_cap);
    }
    store_row(values, op.to, row);
  }
}

void run(const CutPatches& op) {
  const int block = op.patch_size * op.merge_size;
  int row = 0;
  for (int frame = 0; frame < op.frames; frame += op.temporal_size) {
    for (int top = 0; top < op.height; top += block) {
      for (int left = 0; left < op.width; left += block) {
        for (int y = top; y < top + block; y += op.patch_size) {
          for (int x = left; x < left + block; x += op.patch_size) {
            store_row(cut_patch(op, frame, y, x), op.to, row++);
          }
        }
      }
    }
  }
}

}  // namespace foveal::reference
