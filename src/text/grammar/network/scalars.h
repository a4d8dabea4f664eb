#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "text/grammar/network/network_builder.h"
#include "text/grammar/regular/numbers.h"

// What the keywords of a schema from `enforceable_schema` say of strings, numbers and counts.
// These throw RequestError for a keyword of the wrong shape.

namespace foveal {

/// A keyword such as `maxItems`, capped at kUnbounded.
int32_t count_keyword(const Json& schema, const char* keyword, int32_t absent);

Language string_language(const Json& schema, Terms& terms);

NumberLimits number_limits(const Json& schema);

/// The values of `enum` that also fit the limits beside it.
std::vector<const Json*> listed_values(const Json& schema, NetworkBuilder& builder);

}  // namespace foveal
