// Whether a request could finish if it had the cache and every step to itself.

#include <algorithm>

#include "base/error.h"
#include "scheduler/scheduler.h"
#include "scheduler/sequence.h"

namespace foveal {

void check_can_finish(const SchedulerConfig& config, const Prompt& prompt, int max_tokens) {
  if (prompt.tokens.empty()) throw bad_value("", "the prompt is empty; send at least one token");
  const int tokens = most_cached_tokens(prompt, max_tokens);
  const int pages = config.layout.pages_to_finish(tokens, config.max_step_tokens);
  if (pages >= config.pages) {
    throw bad_value("",
                    "{} prompt and {} output tokens need {} cache pages but there are {}; shorten "
                    "the prompt, lower max_tokens, or give the cache more memory",
                    prompt.size(), max_tokens, pages, config.pages - 1);
  }
  int whole_tokens = config.chunked_prefill ? 1 : tokens;
  for (const MediaSpan& span : prompt.spans) {
    if (span.bidirectional) whole_tokens = std::max(whole_tokens, span.length);
  }
  if (whole_tokens > config.max_step_tokens) {
    throw bad_value("",
                    "{} tokens must be computed in one step but a step takes {}; raise "
                    "--max-num-batched-tokens",
                    whole_tokens, config.max_step_tokens);
  }
  for (const auto& item : prompt.media) {
    if (item->plan.rows() > config.encoder_rows) {
      throw bad_value("",
                      "an image needs {} encoder rows but the encoder cache has {}; lower "
                      "max_pixels",
                      item->plan.rows(), config.encoder_rows);
    }
  }
}

}  // namespace foveal
