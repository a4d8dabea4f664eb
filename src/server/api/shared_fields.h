#pragma once

#include <string>
#include <string_view>

#include "chat/options.h"
#include "chat/request/request.h"
#include "engine/engine.h"
#include "server/api/api.h"
#include "server/api/body.h"

// The fields that chat, completions, Responses and Messages have in common. Where the protocols
// name a field differently, the caller passes it. Errors are RequestErrors that name the field.

namespace foveal {

/// What reading a request needs to know of the server.
struct ServerSettings {
  const ModelInfo* model;
  const ChatOptions* chat;
  const ApiOptions* api;
};

/// Throws unless the body names a served model, or none.
void check_model(Body& body, const ServerSettings& server);
void check_model_name(std::string_view name, const ServerSettings& server);

/// An empty request that keeps `body` alive. Checks the model, and refuses what no protocol has.
/// With `takes_prompt_ids`, the caller reads `kv_transfer_params`.
InferenceRequest begin_request(Body& body, const ServerSettings& server,
                               bool takes_prompt_ids = false);

/// For Responses and Messages: refuses chat's ways to ask for several outputs or to constrain one,
/// which would otherwise be passed over as unknown fields.
void refuse_chat_fields(Body& body);

/// Reads `truncate_prompt_tokens` and `truncation_side`.
void read_truncation(Body& body, PromptRequest& request);

/// Reads the cache salt and the request's id, and sets what every reply says of the server.
void read_request_identity(Body& body, const ServerSettings& server, InferenceRequest& request);

/// Reads sampling, stopping, the cache salt and the reply's form. The token limit, logprobs and
/// structured output are left to the protocol.
void read_generation_fields(Body& body, const Field& stop, const ServerSettings& server,
                            InferenceRequest& request);

/// Reads documents and keyword arguments. Call it once the tools and the tool choice are read.
void read_conversation_fields(Body& body, const ServerSettings& server, InferenceRequest& request);

/// Has a reply's reasoning set apart from its text, and reads whether to include it. Call it once
/// logprobs are read, since hiding the reasoning turns them off.
void read_include_reasoning(Body& body, const ServerSettings& server, InferenceRequest& request);

/// The text of `effort`, unless it is none of the levels.
std::string_view effort_level(const Field& effort);

/// These two do nothing if the field is absent.
void read_reasoning_effort(const Field& effort, const ServerSettings& server,
                           Conversation& conversation);
void read_thinking_budget(const Field& budget, GenerationParams& params);

/// Reads a token limit of at least `least`, if there is one.
void read_max_tokens(const Field& limit, int least, GenerationParams& params);

/// Reads "none", "auto" or "required". The default is "auto", which without tools is "none".
ToolChoice::Mode read_tool_mode(const Field& mode, const Conversation& conversation);

/// `id`, unless it is too long to repeat in every chunk.
std::string checked_request_id(std::string_view id, const std::string& field);

}  // namespace foveal
