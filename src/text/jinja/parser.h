#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace foveal::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;

/// Throws TemplateError with the line and the construct that is malformed or unsupported. As in
/// Jinja, an unknown filter or test under an `if` fails only when a rendering reaches it.
Block parse(std::string_view source);

}  // namespace foveal::jinja
