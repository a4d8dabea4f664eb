#include "chat/output/repetition_detector.h"

#include <algorithm>

namespace foveal {

bool RepetitionDetector::push(TokenId token) {
  if (settings_.max_pattern_size == 0) return false;
  const int seen = static_cast<int>(tokens_.size());
  const int longest = std::min(settings_.max_pattern_size, seen);
  runs_.resize(longest);
  bool loops = false;
  for (int size = std::max(settings_.min_pattern_size, 1); size <= longest; ++size) {
    int& run = runs_[size - 1];
    run = tokens_[seen - size] == token ? run + 1 : 0;
    loops |= run >= int64_t{size} * (settings_.min_count - 1);
  }
  tokens_.push_back(token);
  return loops;
}

}  // namespace foveal
