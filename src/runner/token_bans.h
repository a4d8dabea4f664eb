#pragma once

#include <vector>

#include "prompt/sampling_params.h"

namespace foveal {

/// The tokens that `bad_words` and `no_repeat_ngram_size` rule out after a sequence's output. The
/// prompt plays no part in either.
class TokenBans {
 public:
  static bool is_needed(const SamplingParams& params) {
    return params.bad_words || params.no_repeat_ngram_size > 0;
  }

  /// `params` must be alive during every call.
  explicit TokenBans(const SamplingParams& params) : params_(&params) {}

  /// Takes the next token of the output.
  void take(TokenId token);

  /// The tokens that may not come next. One may be listed several times.
  std::vector<TokenId> banned() const;

 private:
  const SamplingParams* params_;
  std::vector<TokenId> output_;
  /// For each place in the output: how many of the tokens just before it equal the output's last.
  std::vector<int> matches_;
};

}  // namespace foveal
