#pragma once

#include <memory>

#include "text/grammar/grammar.h"

namespace foveal {

/// Allows the tokens that both grammars allow. Neither looks ahead for the other, so an output can
/// reach a dead end. Once its matcher has refused a token, it refuses all.
std::shared_ptr<const Grammar> joint_grammar(std::shared_ptr<const Grammar> first,
                                             std::shared_ptr<const Grammar> second);

}  // namespace foveal
