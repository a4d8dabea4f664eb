#pragma once

#include <vector>

#include "server/api/recent_errors.h"
#include "server/api/service.h"

namespace foveal {

/// Adds the routes that describe or manage the server. The arguments must outlive them.
void add_server_routes(ApiService& service, const RecentErrors& errors, std::vector<Route>& routes);

}  // namespace foveal
