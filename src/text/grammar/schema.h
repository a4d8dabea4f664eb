#pragma once

#include "base/json.h"

namespace foveal {

/// Rewrites a JSON schema into the part of the language that a grammar enforces in full: each
/// schema in the result is a `$ref`, an `anyOf`, an `enum`, one `type` with its limits, or any
/// value. Whatever the result allows, the original allows too, `uniqueItems` apart. Throws
/// RequestError, naming the keyword and its place, for what has no such form.
/// Call it through `run_xgrammar`.
Json enforceable_schema(const Json& schema);

/// A keyword's value. If the schema lacks it, that is null, which has no items or members.
const Json& keyword_of(const Json& schema, const char* key);

}  // namespace foveal
