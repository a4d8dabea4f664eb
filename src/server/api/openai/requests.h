#pragma once

#include "server/api/shared_fields.h"

// The bodies of /v1/chat/completions, /v1/completions and /tokenize. Errors are RequestErrors that
// name the field.

namespace foveal {

InferenceRequest read_chat_request(Body& body, const ServerSettings& server);
/// One request for each conversation of /v1/chat/completions/batch.
std::vector<InferenceRequest> read_chat_batch(Body& body, const ServerSettings& server);
InferenceRequest read_completion_request(Body& body, const ServerSettings& server);
InferenceRequest read_tokenize_request(Body& body, const ServerSettings& server);

}  // namespace foveal
