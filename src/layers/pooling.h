#pragma once

#include "layers/vocabulary.h"

namespace foveal {

/// `load_vocabulary` for a model whose limits name a PoolingHead. Every rank holds the whole head.
Vocabulary load_pooling_vocabulary(const Loader& embedding, const Loader& head,
                                   const Vocabulary::Config& config);

}  // namespace foveal
