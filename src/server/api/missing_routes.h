#pragma once

#include <string_view>

#include "server/api/errors.h"

namespace foveal {

/// Whether vLLM or one of the protocols has a route at `path`, and foveal does not.
bool is_unserved_route(std::string_view path);

/// The error for a path that has no route: 501 for such a path, and otherwise 404.
ApiError missing_route(std::string_view path);

}  // namespace foveal
