#pragma once

#include <memory>

#include "server/api/reply_writer.h"
#include "server/api/shared_fields.h"

// Anthropic's Messages API.

namespace foveal {

/// Reads what /v1/messages and /v1/messages/count_tokens have in common. Throws RequestError.
InferenceRequest read_anthropic_prompt(Body& body, const ServerSettings& server);

/// Reads a request to /v1/messages. Throws RequestError.
InferenceRequest read_anthropic_request(Body& body, const ServerSettings& server);

std::unique_ptr<ReplyWriter> make_anthropic_writer(ReplyOptions options);

}  // namespace foveal
