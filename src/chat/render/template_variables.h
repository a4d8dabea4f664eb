#pragma once

#include "chat/request/messages.h"

// The variables of a chat template. The Renderer chooses the form of each message's content.
namespace foveal {

/// Lays keyword arguments over `variables`. A null is None, and replaces no value.
void add_template_kwargs(const Field& kwargs, Json& variables);

/// Every variable but the messages. A field of the request beats its keyword arguments, which beat
/// the server's.
Json template_settings(const Conversation& conversation, const Json& default_kwargs);

/// Whether a part has members that only a template can have a use for, such as a language's code.
bool has_template_members(const Part& part);

/// A message's content as a list, with null for the type of each part. Media parts hold no URL.
Json template_parts(const Message& message);

/// A message as templates take it, with null for its content. `json_values` is a running count of
/// the JSON values in the arguments of all calls, which share one limit.
Json template_message(const Message& message, size_t& json_values);

}  // namespace foveal
