#pragma once

#include <memory>

#include "server/api/openai/reply_format.h"
#include "server/api/reply_writer.h"
#include "server/api/translation/chat_draft.h"

// Anthropic's Messages API.

namespace foveal {

/// Reads what /v1/messages and /v1/messages/count_tokens have in common. Throws RequestError.
ChatDraft read_anthropic_prompt(Body& body);

/// Reads a request to /v1/messages. Throws RequestError.
ChatDraft read_anthropic_request(Body& body);

std::unique_ptr<ReplyWriter> make_anthropic_writer(ReplyOptions options);

}  // namespace foveal
