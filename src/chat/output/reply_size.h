#pragma once

#include <cstddef>

#include "chat/output/reply.h"
#include "chat/request/generation_params.h"

namespace foveal {

/// Estimates the size of a request's reply, and throws RequestError past FOVEAL_MAX_REPLY_SIZE.
class ReplySize {
 public:
  /// Adds one prompt's echo and prompt logprobs, for all n choices. `params` are normalized.
  void add_prompt(const PreparedPrompt& prompt, const GenerationParams& params);
  void add_output(const ChoiceDelta& delta);
  void add(double bytes);

 private:
  double bytes_ = 0;
};

}  // namespace foveal
