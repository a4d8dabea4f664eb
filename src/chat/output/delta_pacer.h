#pragma once

#include "chat/output/reply.h"

namespace foveal {

/// Merges one choice's deltas, so that each but the first and last has at least `interval` tokens.
class DeltaPacer {
 public:
  explicit DeltaPacer(int interval) : interval_(interval) {}

  void push(ChoiceDelta delta, ReplyListener& listener);

 private:
  int interval_;
  bool has_sent_token_ = false;
  ChoiceDelta gathered_;
};

}  // namespace foveal
