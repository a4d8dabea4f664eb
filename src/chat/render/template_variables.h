#pragma once

#include "chat/request/messages.h"

// The variables of a chat template, but for the content of messages, which the Renderer adds.
namespace foveal {

/// Lays keyword arguments over `variables`. A null is None, and replaces no value.
void add_template_kwargs(const Field& kwargs, Json& variables);

/// Every variable but the messages. A field of the request beats its keyword arguments, which beat
/// the server's.
Json template_settings(const Conversation& conversation, const Json& default_kwargs);

/// A message with its role, all its other members, and null for its content. `path` is where the
/// request has it. `json_values` counts the values in the arguments of all calls.
Json template_message(const Message& message, const std::string& path, size_t& json_values);

}  // namespace foveal
