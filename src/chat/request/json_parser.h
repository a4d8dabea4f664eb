#pragma once

#include <memory>
#include <string>

#include "base/json.h"

namespace foveal {

/// Parses untrusted text that must hold one object, perhaps after a byte order mark. Nesting and
/// the number of values are bounded. Of a repeated key the last value counts, and an escape for
/// half of a surrogate pair is U+FFFD.
/// Throws RequestError naming the faulty value under `field`, which is empty for a request's body.
std::shared_ptr<const Json> parse_json_object(std::string text, const std::string& field);

/// The same for one of several texts that share the limit on values. `values` is their running
/// count.
std::shared_ptr<const Json> parse_json_object(std::string text, const std::string& field,
                                              size_t& values);

}  // namespace foveal
