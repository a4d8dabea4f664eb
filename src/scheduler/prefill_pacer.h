#pragma once

#include <algorithm>

namespace foveal {

/// Sizes a prompt's chunks so that the streams which decode beside it get a token at least every so
/// many seconds, by the measured time of such steps.
class PrefillPacer {
 public:
  /// With 0 seconds, it sets no limit.
  explicit PrefillPacer(double step_seconds) : step_seconds_(step_seconds) {}

  /// Whether gaps are to be kept short. That costs throughput, which comes first once prompts
  /// queue.
  static bool protects(int streams, int prompts) { return streams > 0 && prompts <= kMostPrompts; }

  /// The longest chunk for each of `prompts`, which are in prefill or wait for it; 0 for no limit.
  int chunk_tokens(int streams, int prompts) const {
    if (step_seconds_ == 0 || prompts == 0 || !protects(streams, prompts)) return 0;
    // With the streams' rows, the step should fill whole GEMM tiles.
    const int rows = (static_cast<int>(tokens_) + streams) / kTileRows * kTileRows;
    return (rows - streams) / prompts;
  }

  /// Notes a step that had streams and `prompt_tokens`, and did not run the encoder.
  void record(int prompt_tokens, double seconds) {
    if (step_seconds_ == 0 || prompt_tokens < kFewestTokens / 2 || seconds <= 0) return;
    const double fitting = prompt_tokens * step_seconds_ / seconds;
    tokens_ = std::max<double>(kFewestTokens, (tokens_ + std::min(fitting, 4 * tokens_)) / 2);
  }

 private:
  static constexpr int kMostPrompts = 2;
  /// With fewer, reading the weights takes most of a step.
  static constexpr int kFewestTokens = 512;
  static constexpr int kTileRows = 128;

  double step_seconds_;
  double tokens_ = 2 * kFewestTokens;
};

}  // namespace foveal
