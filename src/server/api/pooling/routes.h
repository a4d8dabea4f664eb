#pragma once

#include <vector>

#include "server/api/service.h"

namespace foveal {

/// Adds the embedding, score and rerank routes, and turns off those of all `routes` that the model
/// cannot answer. Call it after the routes that generate have been added.
void add_pooling_routes(ApiService& service, std::vector<Route>& routes);

}  // namespace foveal
