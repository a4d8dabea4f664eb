#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/api/openai/requests.h"
#include "server/api/reply_writer.h"
#include "server/api/translation/chat_draft.h"

// OpenAI's Responses API, with nothing stored between requests.

namespace foveal {

/// Throws RequestError.
ChatDraft read_responses_request(Body& body);

/// The settings that every response object repeats, as members of a JSON object. `call` is what
/// `body` was translated to.
std::string repeated_settings(Body& body, const GenerationCall& call);

/// The error for any use of a stored response.
RequestError no_stored_response(std::string field, std::string_view id);

std::unique_ptr<ReplyWriter> make_responses_writer(ReplyOptions options, std::string settings,
                                                   const Tokenizer& tokenizer);

}  // namespace foveal
