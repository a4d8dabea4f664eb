#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace foveal::jinja {

/// Python's `pattern % operand`.
Value format_with_percent(std::string_view pattern, Value operand);

/// Python's `pattern.format(...)`.
Value format_with_braces(std::string_view pattern, const Arguments& arguments);

}  // namespace foveal::jinja
