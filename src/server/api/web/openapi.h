#pragma once

#include <span>
#include <string>

#include "server/api/route.h"

namespace foveal {

/// An OpenAPI 3.1 document of the `routes` that are turned on, with the schemas of schemas.json.
std::string describe_api(std::span<const Route> routes, bool has_keys);

}  // namespace foveal
