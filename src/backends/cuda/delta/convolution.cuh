#pragma once

// The causal convolution of a prompt, with its SiLU.

#include "backends/cuda/delta/tiles.cuh"

namespace foveal::cuda::delta {

inline constexpr int kRunTokens = 8;
inline constexpr int kChunkRuns = kDeltaChunk / kRunTokens;

/// A thread's kWidth channels of a value head's q, k and v, which it convolves a run of kRunTokens
/// tokens at a time. Tokens count from the sequence's first new one.
///
/// Only the run at token 0 reads the history in the piece, so `keep_history` must follow that run.
template <class T, int kWidth>
class Convolution {
 public:
  static constexpr int kPast = kDeltaTaps - 1;
  using Values = Pack<T, kWidth>;

  /// The inputs of a run, after those of the kPast tokens before it.
  struct Run {
    Values inputs[kPast + kRunTokens];
  };

  /// It reads only weights, so it need not wait for inputs.
  __device__ Convolution(const DeltaParams& p, const Sequence& sequence, int head, int channel)
      : p_(p), sequence_(sequence), head_(head), channel_(channel) {
    const int column = input_column(p.layer, head, channel);
    inputs_ = packs_of<T, kWidth>(p.in.qkv, sequence.first_row) + column / kWidth;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      const float4 taps = reinterpret_cast<const float4*>(p.layer.convolution)[column + c];
      taps_[c] = {-kLog2E * taps.x, -kLog2E * taps.y, -kLog2E * taps.z, -kLog2E * taps.w};
    }
  }

  __device__ const Values& input(int token) const { return *rows_after(inputs_, token, p_.in.qkv); }

  /// Inputs past the last token are zeros.
  __device__ Run load(int first) const {
    Run run;
    const Values* rows = &input(first);
#pragma unroll
    for (int i = 0; i < kPast + kRunTokens; ++i) {
      const unsigned token = first - kPast + i;
      run.inputs[i] = token < sequence_.rows ? *rows_after(rows, i - kPast, p_.in.qkv) : Values{};
    }
    if (first == 0 && sequence_.has_state()) {
      const Piece piece = sequence_.piece(p_, head_);
#pragma unroll
      for (int i = 0; i < kPast; ++i) {
        if (sequence_.first_index >= kPast - i) run.inputs[i] = history(piece, i - kPast);
      }
    }
    return run;
  }

  /// The results of the run's token i.
  __device__ void apply(const Run& run, int i, float (&results)[kWidth]) const {
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      const auto past = [&](int tap) { return element(run.inputs[i + tap], c); };
      results[c] = silu_of_exponent(taps_[c].x * past(0) + taps_[c].y * past(1) +
                                    taps_[c].z * past(2) + taps_[c].w * past(3));
    }
  }

  /// Adds the sequence's last inputs to the pieces of `heads` value heads, which share them.
  __device__ void keep_history(int heads) const {
    const auto token = [&](int i) { return max(sequence_.rows - kPast + i, 0); };
    Values last[kPast];
#pragma unroll
    for (int i = 0; i < kPast; ++i) last[i] = input(token(i));
#pragma unroll 1
    for (int head = head_; head < head_ + heads; ++head) {
      const Piece piece = sequence_.piece(p_, head);
#pragma unroll
      for (int i = 0; i < kPast; ++i) history(piece, token(i)) = last[i];
    }
  }

 private:
  __device__ Values& history(const Piece& piece, int token) const {
    return *reinterpret_cast<Values*>(piece.inputs_of<T>(sequence_.first_index + token) + channel_);
  }

  const DeltaParams& p_;
  const Sequence& sequence_;
  int head_;
  int channel_;
  const Values* inputs_;
  float4 taps_[kWidth];  // Times -log2(e).
};

}  // namespace foveal::cuda::delta
