#pragma once

#include <memory>
#include <string>

#include "base/json.h"

namespace foveal {

/// Parses untrusted text that must hold one object, perhaps after a byte order mark. Nesting and
/// the number of values are bounded; of a repeated key, the last value counts.
/// Throws RequestError naming the faulty value under `field`, which is empty for a request's body.
std::shared_ptr<const Json> parse_json_object(std::string text, const std::string& field);

}  // namespace foveal
