#pragma once

#include <vector>

#include "server/api/service.h"

namespace foveal {

/// Adds the routes that generate or tokenize, but for Responses'. `service` must outlive them.
void add_model_routes(ApiService& service, std::vector<Route>& routes);

}  // namespace foveal
