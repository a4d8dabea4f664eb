#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/reference/ops.h"
#include "base/error.h"

namespace foveal::reference {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

void scale_to_length(Row& head, double length) {
  const double squares = std::inner_product(head.begin(), head.end(), head.begin(), 0.0);
  for (double& value : head) value *= length / std::sqrt(squares + 1e-6);
}

/// A state is floats: S, then the last inputs of each of the head's q, k and v channels. A piece is
/// a ring of the states after the last `max_decode_tokens` tokens, so a step can start after any.
class ReferenceDeltaRule final : public DeltaRule {
 public:
  ReferenceDeltaRule(const Spec& spec, DType model_type)
      : spec_(spec),
        taps_(static_cast<int>(spec.convolution.cols())),
        convolution_(spec.convolution.to_floats(model_type)),
        decay_log_(spec.decay_log.to_floats(DType::kFloat32)),
        step_bias_(spec.step_bias.to_floats(DType::kFloat32)),
        output_norm_(spec.output_norm, model_type) {}

  size_t piece_bytes() const override { return spec_.max_decode_tokens * state_bytes(); }

  void run(const DeviceBatch& batch, StatePages pages, const Inputs& inputs,
           Matrix out) const override {
    FOVEAL_CHECK(batch.tokens <= spec_.max_tokens && batch.sequences <= spec_.max_sequences);
    for (int row = 0; row < batch.tokens; ++row) {
      const int table = batch.table_starts[batch.token_sequences[row] * batch.groups + pages.group];
      const Token token{load_row(inputs.qkv, row), load_row(inputs.z, row), load_row(inputs.b, row),
                        load_row(inputs.a, row)};
      Row result;
      for (int head = 0; head < spec_.value_heads; ++head) {
        const StatePages::Place place = pages.places[head];
        std::byte* piece =
            pages.base + batch.pages[table + place.page] * pages.page_stride + place.offset;
        const auto state_after = [&](int index) {
          return piece + index % spec_.max_decode_tokens * state_bytes();
        };
        const int index = batch.token_indices[row];
        if (index == 0) {
          std::fill_n(piece, state_bytes(), std::byte{0});
        } else {
          std::memmove(state_after(index), state_after(index - 1), state_bytes());
        }
        const Row values = step(token, head, reinterpret_cast<float*>(state_after(index)));
        result.insert(result.end(), values.begin(), values.end());
      }
      store_row(result, out, row);
    }
  }

 private:
  struct Token {
    Row qkv;
    Row z;
    Row b;
    Row a;
  };

  size_t state_bytes() const {
    const int channels = 2 * spec_.key_size + spec_.value_size;
    return (spec_.key_size * spec_.value_size + channels * (taps_ - 1)) * sizeof(float);
  }

  /// Convolves `count` channels from `first` on, and moves `history` past their last inputs.
  Row convolve(const Row& qkv, int first, int count, float*& history) const {
    Row result;
    for (int channel = first; channel < first + count; ++channel) {
      Row window(history, history + taps_ - 1);
      window.push_back(qkv[channel]);
      const double sum =
          std::inner_product(window.begin(), window.end(), &convolution_[channel * taps_], 0.0);
      result.push_back(sum * logistic(sum));
      history = std::copy(window.begin() + 1, window.end(), history);
    }
    return result;
  }

  Row step(const Token& token, int head, float* state) const {
    const int keys = spec_.key_size;
    const int values = spec_.value_size;
    const int key_head = head / (spec_.value_heads / spec_.key_heads);
    float* history = state + keys * values;
    Row q = convolve(token.qkv, key_head * keys, keys, history);
    Row k = convolve(token.qkv, (spec_.key_heads + key_head) * keys, keys, history);
    const Row v = convolve(token.qkv, 2 * spec_.key_heads * keys + head * values, values, history);
    scale_to_length(q, 1 / std::sqrt(keys));
    scale_to_length(k, 1);

    const double beta = logistic(token.b[head]);
    const double decay =
        std::exp(-std::exp(double{decay_log_[head]}) * softplus(token.a[head] + step_bias_[head]));
    Row o(values);
    for (int j = 0; j < values; ++j) {
      double recalled = 0;
      for (int i = 0; i < keys; ++i) recalled += decay * state[i * values + j] * k[i];
      for (int i = 0; i < keys; ++i) {
        float& entry = state[i * values + j];
        entry = static_cast<float>(decay * entry + k[i] * beta * (v[j] - recalled));
        o[j] += entry * q[i];
      }
    }

    output_norm_.apply(o);
    for (int j = 0; j < values; ++j) {
      const double z = token.z[head * values + j];
      o[j] *= z * logistic(z);
    }
    return o;
  }

  Spec spec_;
  int taps_;
  std::vector<float> convolution_;
  std::vector<float> decay_log_;
  std::vector<float> step_bias_;
  Normalizer output_norm_;
};

}  // namespace

std::unique_ptr<DeltaRule> make(const DeltaRule::Spec& spec, const Backend::Traits& traits) {
  return std::make_unique<ReferenceDeltaRule>(spec, traits.model_type);
}

}  // namespace foveal::reference
