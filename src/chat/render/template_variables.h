#pragma once

#include "chat/request/messages.h"

// The variables of a chat template, but for the content of messages, which the Renderer adds.
namespace foveal {

/// Lays keyword arguments over `variables`. A null is None, and replaces no value.
void add_template_kwargs(const Field& kwargs, Json& variables);

/// Every variable but the messages. A field of the request beats its keyword arguments, which beat
/// the server's.
Json template_settings(const Conversation& conversation, const Json& default_kwargs);

/// A message as templates take it, with null for its content. `json_values` is a running count of
/// the JSON values in the arguments of all calls, which share one limit.
Json template_message(const Message& message, size_t& json_values);

}  // namespace foveal
