#include "server/api/pooling/routes.h"

#include <utility>

#include "server/api/openai/chat_batch.h"
#include "server/api/pooling/replies.h"
#include "server/api/pooling/requests.h"

namespace foveal {
namespace {

EmbeddingEncoding read_embedding_encoding(Body& body) {
  EmbeddingEncoding encoding;
  if (const Field format = body["encoding_format"]) {
    encoding.base64 = format.one_of({"float", "base64"}) == "base64";
  }
  if (const Field dtype = body["embed_dtype"]) {
    const std::string_view name = dtype.one_of({"float32", "float16", "bfloat16"});
    if (name != "float32") encoding.dtype = name == "float16" ? DType::kFloat16 : DType::kBFloat16;
  }
  if (const Field order = body["endianness"]) {
    encoding.big_endian = order.one_of({"native", "little", "big"}) == "big";
  }
  return encoding;
}

/// The one of `names` that the body has; the first if it has none.
Field read_under_any_name(Body& body, std::initializer_list<std::string_view> names) {
  Field found = body[*names.begin()];
  for (const std::string_view name : names) {
    const Field field = body[name];
    if (!field || field.path() == found.path()) continue;
    if (found) throw bad_value(field.path(), "is another name for {}; send one", found.path());
    found = field;
  }
  return found;
}

class PoolingRoutes {
 public:
  explicit PoolingRoutes(ApiService& service) : service_(&service) {}

  void embeddings(Call& call, Body& body) const {
    const EmbeddingEncoding encoding = read_embedding_encoding(body);
    run(call, read_embedding_requests(body, service_->settings()),
        [&](ReplyOptions reply) { return make_embedding_writer(std::move(reply), encoding); });
  }

  void score(Call& call, Body& body) const {
    const Field queries = read_under_any_name(body, {"queries", "text_1", "data_1"});
    const Field documents = read_under_any_name(body, {"documents", "text_2", "data_2", "items"});
    ScoreRequests read = read_score_requests(body, queries, documents, service_->settings());
    run(call, std::move(read.requests), [&](ReplyOptions reply) {
      return make_score_writer(std::move(reply), read.embedded_queries);
    });
  }

  void rerank(Call& call, Body& body) const {
    const Field query = body["query"];
    if (query.is_list()) throw query.mismatch("a string, or an object with content");
    ScoreRequests read = read_score_requests(body, query, body["documents"], service_->settings());
    RerankOptions options{.top_n = static_cast<size_t>(body["top_n"].at_least(0).value_or(0)),
                          .body = body.json()};
    if (body["return_documents"].boolean_or(true)) {
      options.documents = one_or_many(body["documents"], service_->settings());
    }
    run(call, std::move(read.requests), [&](ReplyOptions reply) {
      return make_rerank_writer(std::move(reply), read.embedded_queries, std::move(options));
    });
  }

  /// SageMaker sends every kind of request to this one path.
  void invocations(Call& call, Body& body) const {
    if (body["query"]) return rerank(call, body);
    body["input"] || body["messages"] ? embeddings(call, body) : score(call, body);
  }

 private:
  void run(Call& call, std::vector<InferenceRequest> requests,
           const std::function<std::unique_ptr<ReplyWriter>(ReplyOptions)>& make_writer) const {
    for (InferenceRequest& request : requests) service_->identify(call, request);
    const ReplyOptions& reply = requests.front().reply;
    auto listener = service_->listener_for(call, reply, make_writer(reply));
    generate_batch(service_->chat(), std::move(requests), call.cancellation,
                   service_->counted(std::move(listener)));
  }

  ApiService* service_;
};

}  // namespace

void add_pooling_routes(ApiService& service, std::vector<Route>& routes) {
  const PoolingRoutes self(service);
  const std::optional<PoolingInfo>& pooling = service.model().pooling;
  std::string_view needed_to_score;
  std::string_view needed_to_embed;
  if (!pooling) {
    needed_to_embed = needed_to_score =
        "a pooling model, and this one generates text; serve an embedding model or a reranker, or "
        "pass --runner pooling if this is one";
  } else if (pooling->is_reranker()) {
    needed_to_embed = "an embedding model, and this is a reranker; use /v1/rerank or /v1/score";
  }
  for (Route& route : routes) {
    if (!pooling || !(route.may_stream || route.request == "ChatBatchRequest")) continue;
    if (route.path == "/invocations") {
      route = {
          .method = route.method,
          .path = route.path,
          .summary = "Rerank if the body has a query, embed if it has input, and otherwise score",
          .request = "PoolingInvocationRequest",
          .reply = "PoolingInvocation",
          .work = std::bind_front(&PoolingRoutes::invocations, self)};
    } else {
      route.disabled = pooling->is_reranker()
                           ? "a model that generates, and this is a reranker; use /v1/rerank, or "
                             "pass --runner generate"
                           : "a model that generates, and this is an embedding model; use "
                             "/v1/embeddings, or pass --runner generate";
    }
  }

  routes.push_back({.method = "POST",
                    .path = "/v1/embeddings",
                    .summary = "Embed text, images, documents and video",
                    .request = "EmbeddingRequest",
                    .reply = "Embeddings",
                    .disabled = needed_to_embed,
                    .work = std::bind_front(&PoolingRoutes::embeddings, self)});
  for (const char* path : {"/v1/rerank", "/v2/rerank", "/rerank"}) {
    routes.push_back({.method = "POST",
                      .path = path,
                      .summary = "Order documents by their relevance to a query",
                      .request = "RerankRequest",
                      .reply = "Reranking",
                      .disabled = needed_to_score,
                      .work = std::bind_front(&PoolingRoutes::rerank, self)});
  }
  for (const char* path : {"/v1/score", "/score"}) {
    routes.push_back({.method = "POST",
                      .path = path,
                      .summary = "Score pairs of a query and a document",
                      .request = "ScoreRequest",
                      .reply = "Scores",
                      .disabled = needed_to_score,
                      .work = std::bind_front(&PoolingRoutes::score, self)});
  }
}

}  // namespace foveal
