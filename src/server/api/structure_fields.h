#pragma once

#include "chat/request/generation_params.h"
#include "server/api/body.h"

namespace foveal {

/// Fills `params.structured_output` and its name from `response_format`, `structured_outputs` or
/// the older `guided_*` fields. Throws RequestError.
void read_structure_fields(Body& body, GenerationParams& params);

}  // namespace foveal
