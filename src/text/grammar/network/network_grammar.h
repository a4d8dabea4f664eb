#pragma once

#include <memory>
#include <vector>

#include "text/grammar/grammar.h"
#include "text/grammar/network/network.h"
#include "text/grammar/network/text_masks.h"

namespace foveal {

/// A Network as a Grammar. Nothing is worked out for the vocabulary beforehand: a mask is a walk of
/// its trie, which markup cuts short, and inside a text it comes from `masks`. `banned` is sorted.
std::shared_ptr<const Grammar> make_network_grammar(Network network,
                                                    std::shared_ptr<const TextMasks> masks,
                                                    std::vector<TokenId> banned);

}  // namespace foveal
