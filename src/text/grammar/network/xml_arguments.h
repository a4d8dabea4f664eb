#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "text/grammar/network/json_builder.h"

namespace foveal {

/// Adds the arguments of a call in Qwen's XML format, each as
/// `<parameter=NAME>\nVALUE\n</parameter>\n`. A string is bare text and any other value is JSON. A
/// string ends where its closing tag is followed by another parameter or by one of `call_ends`, so
/// it may hold any other text. `schema` is the root of `json`. Throws RequestError.
Network::NodeId xml_arguments(const Json& schema, const std::vector<std::string>& call_ends,
                              JsonBuilder& json, NetworkBuilder& network, Network::NodeId next);

}  // namespace foveal
