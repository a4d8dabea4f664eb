#pragma once

#include <string_view>

#include "base/json.h"
#include "text/jinja/provenance.h"

// What a model must be shown of each thing that a chat template is given. Ids, past reasoning and
// white space may be left out. The arguments must lie in the variables that `shown` is about.
namespace foveal {

/// Where the answer starts in an assistant's text: after any reasoning that opens it.
size_t end_of_reasoning(std::string_view text);

bool shows_content(const jinja::ShownText& shown, const Json& message);

/// The name and the arguments of each of a message's calls.
bool shows_calls(const jinja::ShownText& shown, const Json& message);

/// Its name, description and examples; the names, descriptions and listed values of its parameters.
bool shows_tool(const jinja::ShownText& shown, const Json& tool);

bool shows_document(const jinja::ShownText& shown, const Json& document);

}  // namespace foveal
