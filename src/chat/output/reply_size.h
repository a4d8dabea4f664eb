#pragma once

#include <cstddef>

#include "chat/output/reply.h"
#include "chat/request/generation_params.h"

namespace foveal {

/// Estimates the bytes of a request's reply, and holds them to FOVEAL_MAX_REPLY_SIZE. Passing it
/// throws RequestError.
class ReplySize {
 public:
  /// What the choices will repeat or score of one prompt. `params` are normalized.
  void add_prompt(const PreparedPrompt& prompt, const GenerationParams& params);
  void add_output(const ChoiceDelta& delta);

 private:
  void add(double bytes);

  double bytes_ = 0;
};

}  // namespace foveal
