#include "chat/output/reply_size.h"

#include "base/error.h"
#include "base/limits.h"
#include "base/system.h"

namespace foveal {
namespace {

// Rough sizes in the JSON reply.
constexpr double kReplyBytesPerToken = 8;
constexpr double kReplyBytesPerLogprob = 80;
constexpr double kReplyBytesPerValue = 12;

}  // namespace

void ReplySize::add_prompt(const PreparedPrompt& prompt, const GenerationParams& params) {
  const double tokens = prompt.prompt->size();
  double bytes = params.echoed_bytes;
  if (params.repeats_prompt) bytes += tokens * kReplyBytesPerToken + prompt.text.size();
  if (const auto top = params.sampling.prompt_logprobs) {
    bytes += tokens * (*top + 1) * kReplyBytesPerLogprob;
  }
  add(bytes * params.n);
}

void ReplySize::add_output(const ChoiceDelta& delta) {
  size_t logprobs = 0;
  for (const Logprobs& place : delta.logprobs) logprobs += place.top.size() + 1;
  add(delta.tokens.size() * kReplyBytesPerToken + logprobs * kReplyBytesPerLogprob +
      delta.pooled.size() * kReplyBytesPerValue);
}

void ReplySize::add(double bytes) {
  bytes_ += bytes;
  if (const size_t most = request_limits().reply_size; bytes_ > static_cast<double>(most)) {
    throw bad_value("",
                    "the reply would be over the limit of {}; ask for fewer choices, tokens or "
                    "logprobs, or raise FOVEAL_MAX_REPLY_SIZE",
                    format_bytes(most));
  }
}

}  // namespace foveal
