#pragma once

#include <span>

#include "backends/cpu/kernels.h"
#include "ops/sampler.h"

namespace foveal::cpu {

/// Questions about one row of logits, each answered in a few passes and without sorting it.
class Logits {
 public:
  /// `scratch` has one entry for each logit.
  Logits(const Kernels& kernels, std::span<const float> values, TokenLogprob* scratch);

  bool finite() const { return summary_.finite; }

  /// Applies steps 5 to 9 of SampleRow.
  TokenId choose(const SampleRow& row) const;

  /// The least logit that steps 6 to 8 keep. It takes dozens of passes under top_p.
  float least_kept(const SampleRow& row) const;

  /// Fills in the logprob and rank of the result's token, and the likeliest tokens.
  void report(bool normalize, SampleResult& result, std::span<TokenLogprob> top) const;

 private:
  /// Calls `visit(token)` in order for the logits of at least `floor`, which it may raise.
  template <class Visit>
  void for_each_from(const float& floor, const Visit& visit) const;

  /// The `count` largest logits, in the scratch memory, with the least of them last.
  std::span<TokenLogprob> largest(int count) const;

  /// The least logit that steps 6 and 7 keep.
  float floor_of(const SampleRow& row) const;

  double mass_from(float floor, float temperature) const;

  /// The winner of the draw among logits of at least `floor`.
  TokenId draw(const SampleRow& row, float floor) const;

  const Kernels& kernels_;
  std::span<const float> values_;
  TokenLogprob* scratch_;
  LogitsSummary summary_;
};

}  // namespace foveal::cpu
