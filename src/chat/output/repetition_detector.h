#pragma once

#include <cstdint>
#include <vector>

#include "chat/request/generation_params.h"

namespace foveal {

/// Notices when an output has begun to loop. A token costs one comparison for each pattern size.
class RepetitionDetector {
 public:
  explicit RepetitionDetector(const RepetitionDetection& settings) : settings_(settings) {}

  /// Returns whether the tokens now end with `min_count` copies of one pattern.
  bool push(TokenId token);

 private:
  RepetitionDetection settings_;
  std::vector<TokenId> tokens_;
  std::vector<int> runs_;  // [n - 1]: how many of the last tokens equal the one n before them.
};

}  // namespace foveal
