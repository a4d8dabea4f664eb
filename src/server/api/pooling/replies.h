#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/dtype.h"
#include "chat/request/field.h"
#include "chat/request/reply_options.h"
#include "server/api/reply_writer.h"

// The replies of the embedding, score and rerank routes. None is streamed.

namespace foveal {

struct EmbeddingEncoding {
  bool base64 = false;  // Otherwise a list of numbers.
  DType dtype = DType::kFloat32;
  bool big_endian = false;
};

struct RerankOptions {
  size_t top_n = 0;                  // 0: all.
  std::vector<Field> documents;      // To repeat in the results; may be empty.
  std::shared_ptr<const Json> body;  // Keeps those alive.
};

std::unique_ptr<ReplyWriter> make_embedding_writer(ReplyOptions options,
                                                   EmbeddingEncoding encoding);

/// `embedded_queries` is that of ScoreRequests.
std::unique_ptr<ReplyWriter> make_score_writer(ReplyOptions options, size_t embedded_queries);
std::unique_ptr<ReplyWriter> make_rerank_writer(ReplyOptions options, size_t embedded_queries,
                                                RerankOptions rerank);

}  // namespace foveal
