#pragma once

#include <span>
#include <vector>

#include "chat/request/pooling_params.h"
#include "engine/pooling_info.h"

namespace foveal {

/// Turns a row of the model's pooling head into the reply: an embedding, cut to its `dimensions`
/// and then scaled to length 1; or one score, the sigmoid of the logit of yes less that of no.
std::vector<float> activate(std::vector<float> row, const PoolingParams& params,
                            const PoolingInfo& model);

/// How an embedding model scores a pair.
float cosine_similarity(std::span<const float> a, std::span<const float> b);

}  // namespace foveal
