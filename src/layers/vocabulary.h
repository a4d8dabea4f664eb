#pragma once

#include <memory>

#include "layers/head.h"
#include "layers/loader.h"

namespace foveal {

/// One rank's shard of the token embedding.
struct TokenEmbedding {
  std::unique_ptr<Embedding> shard;
  int channels = 0;
  Collective* collective = nullptr;

  /// As Embedding::run, over the whole vocabulary.
  void run(const TokenId* ids, const TokenId* latest, Matrix out) const;
};

/// The token embedding and the LM head, which load together because they may share one table. The
/// head then owns it, and must exist whenever the embedding runs. Ranks split both by token id.
struct Vocabulary {
  struct Config {
    int size = 0;
    int channels = 0;
    bool tied = false;
    float embedding_scale = 1;
    float soft_cap = 0;  // If positive, a logit x becomes soft_cap × tanh(x / soft_cap).
  };

  TokenEmbedding embedding;
  std::unique_ptr<const Head> head;
};

Vocabulary load_vocabulary(const Loader& embedding, const Loader& head,
                           const Vocabulary::Config& config);

}  // namespace foveal
