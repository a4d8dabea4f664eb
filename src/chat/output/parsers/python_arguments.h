#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace foveal {

/// Returns, as a JSON object, the arguments that stand between the parentheses of a Python call:
/// `KEY=LITERAL, ...`, or `**` and a dict. JSON's `true`, `false` and `null` count as literals.
/// Nothing for any other text, such as a positional argument or an expression.
std::optional<std::string> python_arguments_as_json(std::string_view text);

}  // namespace foveal
