#pragma once

#include <string_view>

#include "base/json.h"
#include "text/jinja/provenance.h"

// Checks that a rendered prompt shows what the chat template was given. Ids, past reasoning and
// white space may be left out. `shown` knows text by its address, so each JSON argument must lie
// inside the variables that were rendered.
namespace foveal {

/// Where the answer starts in an assistant's text: after any reasoning that opens it.
size_t end_of_reasoning(std::string_view text);

bool shows_content(const jinja::ShownText& shown, const Json& message);

/// Whether the name and the arguments of each of a message's calls are shown.
bool shows_calls(const jinja::ShownText& shown, const Json& message);

/// Whether a tool's name, description and examples are shown, and the names, descriptions and
/// listed values of its parameters.
bool shows_tool(const jinja::ShownText& shown, const Json& tool);

bool shows_document(const jinja::ShownText& shown, const Json& document);

}  // namespace foveal
