#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace foveal {

/// Appends `text` as it is written inside a JSON string.
void append_json_escaped(std::string_view text, std::string& out);

std::string json_quoted(std::string_view text);

/// Returns the text that the JSON string literal `json` stands for; nothing if it is not one.
std::optional<std::string> json_unquoted(std::string_view json);

}  // namespace foveal
