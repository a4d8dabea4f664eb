#pragma once

#include <vector>

#include "base/types.h"

namespace foveal {

/// What a pooling model has in place of an LM head. It reads the hidden state of a prompt's last
/// token.
struct PoolingHead {
  enum class Kind {
    kNone,        // The model generates.
    kHidden,      // An embedder: the state itself.
    kTokens,      // A reranker: the logits of `tokens`, by those rows of the LM head.
    kClassifier,  // A reranker whose checkpoint stores one row, in place of the LM head.
  };

  Kind kind = Kind::kNone;
  std::vector<TokenId> tokens;

  explicit operator bool() const { return kind != Kind::kNone; }
};

}  // namespace foveal
