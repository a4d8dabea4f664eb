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
///
/// A step that verifies runs its drafts on a copy of the state, and leaves their inputs in a log at
/// the end of the piece. The next step first replays those that were kept.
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
        most_drafts_(spec.max_decode_tokens - 1),
        convolution_(by_tap(spec.convolution, context.model_type())),
        decay_log_(spec.decay_log.to_floats(DType::kFloat32)),
        step_bias_(spec.step_bias.to_floats(DType::kFloat32)),
        output_norm_(context, spec.output_norm) {
    FOVEAL_CHECK(key_size_ <= kLargestDeltaHead && value_size_ <= kLargestDeltaHead);
    if (most_drafts_ > 0) context.reserve_thread_scratch(settled_floats() * sizeof(float));
  }

  size_t piece_bytes() const override {
    const size_t log_bytes = sizeof(LogHeader) + most_drafts_ * entry_floats() * sizeof(float);
    return settled_floats() * sizeof(float) + (most_drafts_ > 0 ? log_bytes : 0);
  }

  void run(const DeviceBatch& batch, StatePages pages, const Inputs& inputs,
           Matrix out) const override {
    // Prompts come last in a batch and take longest, so they start first.
    context_.pool().run(batch.sequences * value_heads_, [&](int task, int thread) {
      const int sequence = batch.sequences - 1 - task / value_heads_;
      const int head = task % value_heads_;
      const PageId* table = batch.pages + batch.table_starts[sequence * batch.groups + pages.group];
      const StatePages::Place place = pages.places[head];
      std::byte* piece = pages.base + table[place.page] * pages.page_stride + place.offset;
      const int first = batch.query_starts[sequence];
      const int end = batch.query_starts[sequence + 1];
      if (first == end) return;
      const int index = batch.token_indices[first];
      if (index == 0) std::fill_n(piece, piece_bytes(), std::byte{0});
      auto* const settled = reinterpret_cast<float*>(piece);
      if (most_drafts_ > 0) replay_log(head, settled, index);
      float* state = settled;
      for (int row = first; row < end; ++row) {
        const Token token = token_at(inputs, row, head);
        if (batch.verifies && row > first) {
          if (state == settled) {
            state = context_.thread_scratch<float>(thread);
            std::copy_n(settled, settled_floats(), state);
          }
          add_to_log(token, settled, index + 1);
        }
        Head result = step(token, head, state);
        output_norm_.apply(result.data(), result.data());
        const int column = head * value_size_;
        kernels_.gate(result.data(), row_of(inputs.z, row) + column, row_of(out, row) + column,
                      value_size_);
      }
    });
  }

 private:
  using Head = std::array<float, kLargestDeltaHead>;

  /// What moves one head's state on. The vectors are not yet convolved.
  struct Token {
    const float* query;
    const float* key;
    const float* value;
    float a;
    float b;
  };

  /// The entries follow it: q, k, v, a and b of each token.
  struct LogHeader {
    int32_t first_index;
    int32_t entries;
  };

  int state_floats() const { return panels_ * key_size_ * kStatePanel; }
  int head_channels() const { return 2 * key_size_ + value_size_; }
  size_t settled_floats() const { return state_floats() + head_channels() * (taps_ - 1); }
  size_t entry_floats() const { return head_channels() + 2; }

  int query_column(int head) const { return head / (value_heads_ / key_heads_) * key_size_; }
  int key_column(int head) const { return key_heads_ * key_size_ + query_column(head); }
  int value_column(int head) const { return 2 * key_heads_ * key_size_ + head * value_size_; }

  Token token_at(const Inputs& inputs, int row, int head) const {
    const float* qkv = row_of(inputs.qkv, row);
    return {qkv + query_column(head), qkv + key_column(head), qkv + value_column(head),
            row_of(inputs.a, row)[head], row_of(inputs.b, row)[head]};
  }

  LogHeader& log_of(float* piece) const {
    return *reinterpret_cast<LogHeader*>(piece + settled_floats());
  }
  float* log_entry(float* piece, int entry) const {
    return reinterpret_cast<float*>(&log_of(piece) + 1) + entry * entry_floats();
  }

  void add_to_log(const Token& token, float* piece, int first_index) const {
    LogHeader& log = log_of(piece);
    log.first_index = first_index;
    float* to = std::copy_n(token.query, key_size_, log_entry(piece, log.entries++));
    to = std::copy_n(token.value, value_size_, std::copy_n(token.key, key_size_, to));
    to[0] = token.a;
    to[1] = token.b;
  }

  /// Moves the state on by the logged tokens before `index`, and empties the log.
  void replay_log(int head, float* piece, int index) const {
    LogHeader& log = log_of(piece);
    for (int i = 0; i < std::min(log.entries, index - log.first_index); ++i) {
      const float* entry = log_entry(piece, i);
      const float* rates = entry + head_channels();
      step({entry, entry + key_size_, entry + 2 * key_size_, rates[0], rates[1]}, head, piece);
    }
    log.entries = 0;
  }

  float decay_of(int head, float a) const {
    const float x = a + step_bias_[head];
    const float softplus = std::max(x, 0.0f) + std::log1p(std::exp(-std::abs(x)));
    const float exponent = -std::exp(decay_log_[head]) * softplus;
    return exponent < -64 ? 0 : std::exp(exponent);  // Subnormal products would be slow.
  }

  /// Moves the state on, and returns o.
  Head step(const Token& token, int head, float* state) const {
    float* history = state + state_floats();
    const auto convolve = [&](const float* in, int first, int count) {
      Head result{};
      kernels_.convolve({.weights = convolution_.data() + first,
                         .weight_stride = value_column(value_heads_),
                         .taps = taps_,
                         .in = in,
                         .history = history,
                         .out = result.data(),
                         .count = count});
      history += (taps_ - 1) * count;
      return result;
    };
    Head query = convolve(token.query, query_column(head), key_size_);
    Head key = convolve(token.key, key_column(head), key_size_);
    Head value = convolve(token.value, value_column(head), value_size_);
    kernels_.scale_to_length(1 / std::sqrt(static_cast<float>(key_size_)), query.data(), key_size_);
    kernels_.scale_to_length(1, key.data(), key_size_);

    Head result;
    kernels_.update({.state = state,
                     .key_size = key_size_,
                     .panels = panels_,
                     .query = query.data(),
                     .key = key.data(),
                     .value = value.data(),
                     .decay = decay_of(head, token.a),
                     .beta = 1 / (1 + std::exp(-token.b)),
                     .out = result.data()});
    return result;
  }

  Context& context_;
  DeltaKernels kernels_;
  int key_heads_;
  int value_heads_;
  int key_size_;
  int value_size_;
  int panels_;
  int taps_;
  int most_drafts_;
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
