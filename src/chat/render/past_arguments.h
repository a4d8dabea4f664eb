#pragma once

#include "base/json.h"
#include "chat/request/field.h"

namespace foveal {

/// A past call's arguments as the object that templates take. Clients send back whatever the model
/// wrote, so any value will do: JSON that was cut off is closed, and what is no object becomes the
/// text of a member "arguments". `json_values` is a running count of the JSON values in the
/// arguments of all calls; past FOVEAL_MAX_JSON_VALUES it throws RequestError.
Json past_arguments(const Field& arguments, size_t& json_values);

}  // namespace foveal
