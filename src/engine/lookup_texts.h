#pragma once

#include <span>

#include "engine/engine.h"

namespace foveal {

/// Returns the texts in which each of `submissions` looks for drafts. Consecutive ones with the
/// same prompt or prediction, as the choices of a request have, share one index of it.
std::vector<LookupTexts> index_lookup_texts(std::span<const Engine::Submission> submissions,
                                            const ModelInfo& model);

}  // namespace foveal
