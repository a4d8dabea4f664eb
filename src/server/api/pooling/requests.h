#pragma once

#include <vector>

#include "server/api/shared_fields.h"

// The bodies of the embedding, score and rerank routes. Each input or pair is a request of its own.
// Errors are RequestErrors that name the field.

namespace foveal {

std::vector<InferenceRequest> read_embedding_requests(Body& body, const ServerSettings& server);

struct ScoreRequests {
  /// For a reranker, one for each document. For an embedding model, one for each query and then one
  /// for each document.
  std::vector<InferenceRequest> requests;
  size_t embedded_queries = 0;
};

/// `queries` holds one query, or one for each of `documents`.
ScoreRequests read_score_requests(Body& body, const Field& queries, const Field& documents,
                                  const ServerSettings& server);

/// The items of a list, or else the one value.
std::vector<Field> one_or_many(const Field& field, const ServerSettings& server);

}  // namespace foveal
