#pragma once

#include <vector>

#include "server/api/api.h"
#include "server/api/route.h"

namespace foveal {

/// Adds the web page, /docs and /openapi.json. Call it last, since the latter describes `routes`.
void add_web_routes(const ApiOptions& options, std::vector<Route>& routes);

}  // namespace foveal
