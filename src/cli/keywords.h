#pragma once

#include <span>
#include <string>
#include <string_view>

#include "cli/serve_options.h"

// The engine's flags as the keywords of a Python call: `--max-model-len` is `max_model_len`.
namespace foveal::cli {

/// `keywords` is a JSON object, in which null stands for the default. Throws UsageError.
ServeOptions parse_keywords(std::string_view keywords, std::span<const std::string> variables);

/// A JSON list with an object for each keyword: "name" (a final `*` stands for any ending), "type"
/// (a Python annotation), "treatment" (honour, accept or refuse), "default" (as it is typed on a
/// command line, or empty), "help" and "group".
std::string list_keywords();

/// `message` with the flags in it written as keywords.
std::string spell_as_keywords(std::string_view message);

}  // namespace foveal::cli
