#pragma once

#include <optional>

#include "text/grammar/grammar_spec.h"
#include "text/grammar/network/network.h"

namespace foveal {

/// The network for JSON, a structural tag, or a pattern that is one long repeat. Nothing for a spec
/// that is xgrammar's to compile. Throws RequestError; call it through `run_xgrammar`.
std::optional<Network> to_network(const GrammarSpec& spec);

}  // namespace foveal
