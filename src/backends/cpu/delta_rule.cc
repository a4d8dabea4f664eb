#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "backends/cpu/delta_kernels.h"
#include "backends/cpu/ops.h"
#include "base/error.h"

namespace foveal::cpu {
namespace {

constexpr int kLargestDeltaHead = 256;

/// The convolution's weights as [taps][channels].
std::vector<float> by_tap(const Weight& convolution, DType model_type) {
  const std::vector<float> by_channel = convolution.to_floats(model_type);
  const size_t taps = convolution.cols();
  const size_t channels = convolution.rows();
  std::vector<float> result(by_channel.size());
  for (size_t i = 0; i < result.size(); ++i) result[i % taps * channels + i / taps] = by_channel[i];
  return result;
}

/// A task is one value head of one sequence. Its piece holds floats: S in panels, then the last
/// inputs of q, of k and of v. Heads that share q and k each keep a copy, so tasks share nothing.
class CpuDeltaRule final : public DeltaRule {
 public:
  CpuDeltaRule(Context& context, const Spec& spec)
      : context_(context),
        kernels_(delta_kernels_like(context.kernels())),
        key_heads_(spec.key_heads),
        value_heads_(spec.value_heads),
        key_size_(spec.key_size),
        value_size_(spec.value_size),
        panels_(ceil_div(spec.value_size, kStatePanel)),
        taps_(static_cast<int>(spec.convolution.cols())),
        convolution_(by_tap(spec.convolution, context.model_type())),
        decay_log_(spec.decay_log.to_floats(DType::kFloat32)),
        step_bias_(spec.step_bias.to_floats(DType::kFloat32)),
        output_norm_(context, spec.output_norm) {
    FOVEAL_CHECK(key_size_ <= kLargestDeltaHead && value_size_ <= kLargestDeltaHead);
  }

  size_t piece_bytes() const override {
    return (state_floats() + (2 * key_size_ + value_size_) * (taps_ - 1)) * sizeof(float);
  }

  void run(const DeviceBatch& batch, StatePages pages, const Inputs& inputs,
           Matrix out) const override {
    // Prompts come last in a batch and take longest, so they start first.
    context_.pool().run(batch.sequences * value_heads_, [&](int task, int /*thread*/) {
      const int sequence = batch.sequences - 1 - task / value_heads_;
      const int head = task % value_heads_;
      const PageId* table = batch.pages + batch.table_starts[sequence * batch.groups + pages.group];
      const StatePages::Place place = pages.places[head];
      std::byte* piece = pages.base + table[place.page] * pages.page_stride + place.offset;
      for (int row = batch.query_starts[sequence]; row < batch.query_starts[sequence + 1]; ++row) {
        if (batch.token_indices[row] == 0) std::fill_n(piece, piece_bytes(), std::byte{0});
        step(inputs, row, head, reinterpret_cast<float*>(piece), row_of(out, row));
      }
    });
  }

 private:
  using Head = std::array<float, kLargestDeltaHead>;

  int state_floats() const { return panels_ * key_size_ * kStatePanel; }

  float decay_of(int head, float a) const {
    const float x = a + step_bias_[head];
    const float softplus = std::max(x, 0.0f) + std::log1p(std::exp(-std::abs(x)));
    const float exponent = -std::exp(decay_log_[head]) * softplus;
    return exponent < -64 ? 0 : std::exp(exponent);  // Subnormal products would be slow.
  }

  void step(const Inputs& inputs, int row, int head, float* state, float* out) const {
    float* history = state + state_floats();
    const auto convolve = [&](int first, int count) {
      Head result{};
      kernels_.convolve({.weights = convolution_.data() + first,
                         .weight_stride = inputs.qkv.cols,
                         .taps = taps_,
                         .in = row_of(inputs.qkv, row) + first,
                         .history = history,
                         .out = result.data(),
                         .count = count});
      history += (taps_ - 1) * count;
      return result;
    };
    const int key_head = head / (value_heads_ / key_heads_);
    Head query = convolve(key_head * key_size_, key_size_);
    Head key = convolve((key_heads_ + key_head) * key_size_, key_size_);
    Head value = convolve(2 * key_heads_ * key_size_ + head * value_size_, value_size_);
    kernels_.scale_to_length(1 / std::sqrt(static_cast<float>(key_size_)), query.data(), key_size_);
    kernels_.scale_to_length(1, key.data(), key_size_);

    Head result;
    kernels_.update({.state = state,
                     .key_size = key_size_,
                     .panels = panels_,
                     .query = query.data(),
                     .key = key.data(),
                     .value = value.data(),
                     .decay = decay_of(head, row_of(inputs.a, row)[head]),
                     .beta = 1 / (1 + std::exp(-row_of(inputs.b, row)[head])),
                     .out = result.data()});
    output_norm_.apply(result.data(), result.data());
    const int first = head * value_size_;
    kernels_.gate(result.data(), row_of(inputs.z, row) + first, out + first, value_size_);
  }

  Context& context_;
  DeltaKernels kernels_;
  int key_heads_;
  int value_heads_;
  int key_size_;
  int value_size_;
  int panels_;
  int taps_;
  std::vector<float> convolution_;
  std::vector<float> decay_log_;
  std::vector<float> step_bias_;
  RowNorm output_norm_;
};

}  // namespace

std::unique_ptr<DeltaRule> make(Context& context, const DeltaRule::Spec& spec) {
  return std::make_unique<CpuDeltaRule>(context, spec);
}

}  // namespace foveal::cpu
