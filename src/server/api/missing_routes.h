#pragma once

#include <string_view>

#include "server/api/errors.h"

namespace foveal {

/// The error for a path that has no route: 501 if vLLM has one, and otherwise 404.
ApiError missing_route(std::string_view path);

}  // namespace foveal
