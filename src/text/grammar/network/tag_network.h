#pragma once

#include <optional>
#include <string>

#include "base/json.h"
#include "text/grammar/network/network.h"

namespace foveal {

/// The network for the `format` of a structural tag. Nothing if it is malformed or has parts that
/// only xgrammar knows, such as a grammar or tokens. `whitespace` is the pattern for schemas that
/// set neither `max_whitespace_cnt` nor `whitespace_pattern`. Throws RequestError; call it through
/// `run_xgrammar`.
std::optional<Network> tag_network(const Json& format, const std::string& whitespace);

}  // namespace foveal
