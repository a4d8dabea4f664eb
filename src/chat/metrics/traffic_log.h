#pragma once

#include "chat/options.h"
#include "chat/output/reply.h"
#include "chat/request/generation_params.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal {

/// The line of `--enable-log-requests` for one prompt of a request.
void log_request(const GenerationParams& params, const Prompt& prompt, int max_tokens,
                 const Tokenizer& tokenizer, const TrafficLogOptions& options);

/// The line of `--enable-log-outputs` for a whole choice.
void log_output(const std::string& request_id, const ChoiceDelta& choice,
                const TrafficLogOptions& options);

}  // namespace foveal
