#pragma once

#include <optional>
#include <string>
#include <vector>

namespace foveal {

/// What callers need to know of a pooling model: one that gives a vector or a score for a prompt,
/// and generates nothing.
struct PoolingInfo {
  /// The prompt that the model was trained on.
  enum class Style {
    kPlain,             // Any other embedder: the text as it is.
    kQwen3Embedding,    // The text, after its instruction if it has one.
    kQwen3VlEmbedding,  // A chat, whose system turn is the instruction.
    kQwen3Reranker,
    kQwen3VlReranker,
    kScoreTemplate,  // A reranker whose chat template takes the roles `query` and `document`.
  };

  Style style = Style::kPlain;
  std::string default_prompt;  // That of sentence-transformers' config; may be empty.
  bool use_activation = true;  // By default, a vector gets length 1 and a score a sigmoid.
  int width = 0;               // Of an embedder's whole vector.
  bool is_matryoshka = false;  // The start of a vector is itself an embedding,
  std::vector<int> matryoshka_dimensions;  // of these lengths; empty for any.
  std::optional<int> dimensions;           // The default.

  bool is_reranker() const { return style >= Style::kQwen3Reranker; }

  /// Throws RequestError, naming `dimensions`, unless vectors may be cut to that length.
  void check_dimensions(int count) const;
};

}  // namespace foveal
