#pragma once

#include <vector>

#include "server/api/responses/store.h"
#include "server/api/route.h"
#include "server/api/service.h"

namespace foveal {

/// Adds /v1/responses and the routes below it. `service` and `store` must outlive them.
void add_responses_routes(ApiService& service, ResponseStore& store, std::vector<Route>& routes);

}  // namespace foveal
