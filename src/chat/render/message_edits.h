#pragma once

#include <string>
#include <string_view>

#include "base/json.h"
#include "chat/output/parsers/call_parser.h"

// Small changes to one message among a chat template's variables. Its content is a string, or a
// list of parts in which only text parts have the member "text".
namespace foveal {

/// Empty unless `object` has a string under `key`.
std::string_view text_member(const Json& object, const char* key);

bool is_tool_result(const Json& message);
bool is_instruction(const Json& message);

Json text_part(std::string text);

/// The text that a message's content starts with, or ends with. An empty one is added if need be.
std::string& edge_text(Json& message, bool first);

/// Appends `more`, after `separator` unless `text` is empty.
void append_to(std::string& text, std::string_view separator, std::string_view more);

/// A call as a model would write it for the parser of `format`.
std::string written_call(CallFormat format, const Json& name, const Json& arguments);

void write_calls_as_text(Json& message, CallFormat format);
void write_name_as_text(Json& message);
void make_users_message_of_result(Json& message);

}  // namespace foveal
