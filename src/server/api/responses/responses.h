#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/api/reply_writer.h"
#include "server/api/shared_fields.h"

// OpenAI's Responses API, with nothing stored between requests.

namespace foveal {

/// Throws RequestError.
InferenceRequest read_responses_request(Body& body, const ServerSettings& server);

/// The settings that every response object repeats, as members of a JSON object. `sampling` is
/// what was read from `body`, with the defaults filled in.
std::string repeated_settings(Body& body, const SamplingParams& sampling);

/// The error for any use of a stored response.
RequestError no_stored_response(std::string field, std::string_view id);

std::unique_ptr<ReplyWriter> make_responses_writer(ReplyOptions options, std::string settings,
                                                   const Tokenizer& tokenizer);

}  // namespace foveal
