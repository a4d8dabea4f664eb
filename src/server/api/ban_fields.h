#pragma once

#include "server/api/shared_fields.h"

namespace foveal {

/// Reads `bad_words`, and `no_repeat_ngram_size` from `vllm_xargs`. Throws RequestError.
void read_ban_fields(Body& body, const ServerSettings& server, SamplingParams& sampling);

}  // namespace foveal
