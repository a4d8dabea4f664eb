#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace foveal {

/// The pattern that a whole string of a JSON schema's `format` matches; nothing if it is unknown.
std::optional<std::string> format_pattern(std::string_view format);

}  // namespace foveal
