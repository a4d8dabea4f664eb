#pragma once

#include "base/json.h"

namespace foveal {

/// Rewrites a JSON schema into the part of the language that xgrammar enforces in full. Whatever
/// the result allows, the original allows too. Throws RequestError, naming the keyword and its
/// place, for what has no such form: xgrammar would pass over it in silence.
/// Call it through `run_xgrammar`.
Json enforceable_schema(const Json& schema);

}  // namespace foveal
