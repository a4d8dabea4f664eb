#include "server/api/pooling/replies.h"

#include <simdutf.h>

#include <algorithm>
#include <bit>
#include <ctime>
#include <functional>
#include <numeric>
#include <utility>

#include "chat/output/reply_size.h"
#include "chat/pooling/activation.h"
#include "server/api/reply_members.h"

namespace foveal {
namespace {

/// Writes the members that all three replies have, around those of `write_results`.
class PoolingWriter final : public ReplyWriter {
 public:
  using WriteResults = std::function<void(JsonWriter&, const Reply&)>;

  PoolingWriter(std::string_view id_prefix, ReplyOptions options, WriteResults write_results)
      : id_prefix_(id_prefix),
        options_(std::move(options)),
        write_results_(std::move(write_results)) {}

  std::string whole(const Reply& reply) override {
    std::string out;
    JsonWriter json(out);
    json.begin_object().key("id").text(fmt::format("{}-{}", id_prefix_, options_.request_id));
    json.key("object").text("list").key("created").integer(std::time(nullptr));
    json.key("model").text(options_.model);
    write_results_(json, reply);
    write_usage(json, reply.usage);
    if (options_.return_token_ids) write_prompts(json, reply);
    write_media_report(json, reply.prompts.front().media_report);
    json.end_object();
    return out;
  }

  std::string events(ChoiceDelta, const PreparedPrompt&) override { return no_stream(); }
  std::string closing_events(const Usage&) override { return no_stream(); }
  std::string error_events(const ApiError&) override { return no_stream(); }

 private:
  static std::string no_stream() { throw InternalError("a pooling reply was streamed"); }

  void write_usage(JsonWriter& json, const Usage& usage) const {
    json.key("usage").begin_object().key("prompt_tokens").integer(usage.prompt_tokens);
    json.key("total_tokens").integer(usage.prompt_tokens).key("completion_tokens").integer(0);
    if (options_.prompt_tokens_details) {
      json.key("prompt_tokens_details").begin_object();
      json.key("cached_tokens").integer(usage.cached_tokens).end_object();
    }
    json.end_object();
  }

  static void write_prompts(JsonWriter& json, const Reply& reply) {
    ReplySize size;
    for (const PreparedPrompt& prompt : reply.prompts)
      size.add_prompt(prompt, {.repeats_prompt = true});
    json.key("prompt_token_ids").begin_list();
    for (const PreparedPrompt& prompt : reply.prompts) json.token_ids(prompt.prompt->tokens);
    json.end_list();
  }

  std::string_view id_prefix_;
  ReplyOptions options_;
  WriteResults write_results_;
};

std::string embedding_in_base64(const std::vector<float>& values,
                                const EmbeddingEncoding& encoding) {
  static_assert(std::endian::native == std::endian::little);
  const size_t size = size_of(encoding.dtype);
  std::string bytes(values.size() * size, '\0');
  convert(values.data(), DType::kFloat32, bytes.data(), encoding.dtype, values.size());
  for (size_t at = 0; encoding.big_endian && at < bytes.size(); at += size) {
    std::reverse(&bytes[at], &bytes[at] + size);
  }
  std::string text(simdutf::base64_length_from_binary(bytes.size()), '\0');
  simdutf::binary_to_base64(bytes.data(), bytes.size(), text.data());
  return text;
}

/// One for each document.
std::vector<float> scores_of(const Reply& reply, size_t embedded_queries) {
  std::vector<float> scores;
  for (size_t i = embedded_queries; i < reply.choices.size(); ++i) {
    const std::vector<float>& pooled = reply.choices[i].pooled;
    scores.push_back(embedded_queries == 0
                         ? pooled.front()
                         : cosine_similarity(reply.choices[i % embedded_queries].pooled, pooled));
  }
  return scores;
}

void write_reranked_document(JsonWriter& json, const Field& document) {
  const Field content = document.is_text()    ? document
                        : document["content"] ? document["content"]
                                              : document["text"];
  json.key("document").begin_object();
  json.key("text").raw(content.is_text() ? content.dump() : "null");
  json.key("multi_modal").raw(content.is_text() ? "null" : content.dump()).end_object();
}

}  // namespace

std::unique_ptr<ReplyWriter> make_embedding_writer(ReplyOptions options,
                                                   EmbeddingEncoding encoding) {
  const auto write = [encoding](JsonWriter& json, const Reply& reply) {
    json.key("data").begin_list();
    for (const ChoiceDelta& choice : reply.choices) {
      json.begin_object().key("index").integer(choice.index).key("object").text("embedding");
      json.key("embedding");
      if (encoding.base64) {
        json.text(embedding_in_base64(choice.pooled, encoding));
      } else {
        json.begin_list();
        for (const float value : choice.pooled) json.number(value);
        json.end_list();
      }
      json.end_object();
    }
    json.end_list();
  };
  return std::make_unique<PoolingWriter>("embd", std::move(options), write);
}

std::unique_ptr<ReplyWriter> make_score_writer(ReplyOptions options, size_t embedded_queries) {
  const auto write = [embedded_queries](JsonWriter& json, const Reply& reply) {
    json.key("data").begin_list();
    int index = 0;
    for (const float score : scores_of(reply, embedded_queries)) {
      json.begin_object().key("index").integer(index++).key("object").text("score");
      json.key("score").number(score).end_object();
    }
    json.end_list();
  };
  return std::make_unique<PoolingWriter>("score", std::move(options), write);
}

std::unique_ptr<ReplyWriter> make_rerank_writer(ReplyOptions options, size_t embedded_queries,
                                                RerankOptions rerank) {
  auto write = [embedded_queries, rerank = std::move(rerank)](JsonWriter& json,
                                                              const Reply& reply) {
    const std::vector<float> scores = scores_of(reply, embedded_queries);
    std::vector<int> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int index) { return scores[index]; });
    if (rerank.top_n > 0) order.resize(std::min(order.size(), rerank.top_n));
    json.key("results").begin_list();
    for (const int index : order) {
      json.begin_object().key("index").integer(index);
      if (!rerank.documents.empty()) write_reranked_document(json, rerank.documents[index]);
      json.key("relevance_score").number(scores[index]).end_object();
    }
    json.end_list();
  };
  return std::make_unique<PoolingWriter>("rerank", std::move(options), std::move(write));
}

}  // namespace foveal
