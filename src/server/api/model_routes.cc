#include "server/api/model_routes.h"

#include <utility>

#include "base/limits.h"
#include "chat/request/sampling.h"
#include "server/api/anthropic/anthropic.h"
#include "server/api/openai/chat_batch.h"
#include "server/api/openai/reply_format.h"
#include "server/api/openai/requests.h"

namespace foveal {
namespace {

class ModelRoutes {
 public:
  explicit ModelRoutes(ApiService& service) : service_(&service) {}

  void chat_completions(Call& call, Body& body) const {
    service_->generate(call, read_chat_request(body, server()), [&](ReplyOptions reply) {
      return make_chunk_writer(make_chat_format(std::move(reply), tokenizer()));
    });
  }

  void chat_batch(Call& call, Body& body) const {
    std::vector<InferenceRequest> requests = read_chat_batch(body, server());
    for (InferenceRequest& request : requests) service_->identify(call, request);
    ReplyOptions reply = requests.front().reply;
    reply.echoed_text.clear();  // Each conversation's is part of its choice.
    for (const InferenceRequest& request : requests) reply.roles.push_back(request.reply.role);
    auto listener = service_->listener_for(call, reply,
                                           make_chunk_writer(make_chat_format(reply, tokenizer())));
    generate_batch(service_->chat(), std::move(requests), call.cancellation,
                   service_->counted(std::move(listener)));
  }

  void completions(Call& call, Body& body) const {
    service_->generate(call, read_completion_request(body, server()), [&](ReplyOptions reply) {
      return make_chunk_writer(make_completion_format(std::move(reply), tokenizer()));
    });
  }

  /// SageMaker sends every kind of request to this one path.
  void invocations(Call& call, Body& body) const {
    body["messages"] ? chat_completions(call, body) : completions(call, body);
  }

  void messages(Call& call, Body& body) const {
    service_->generate(call, read_anthropic_request(body, server()), make_anthropic_writer);
  }

  void count_tokens(Call& call, Body& body) const {
    service_->send_tokens(call, read_anthropic_prompt(body, server()),
                          [](JsonWriter& json, const Prompt& prompt) {
                            json.key("input_tokens").integer(prompt.size());
                          });
  }

  void tokenize(Call& call, Body& body) const {
    const bool spell = body["return_token_strs"].boolean_or(false);
    service_->send_tokens(call, read_tokenize_request(body, server()),
                          [model = server().model, spell](JsonWriter& json, const Prompt& prompt) {
                            json.key("count")
                                .integer(prompt.size())
                                .key("max_model_len")
                                .integer(model->max_model_len);
                            json.key("tokens").token_ids(prompt.tokens).key("token_strs");
                            if (!spell) return void(json.null());
                            json.begin_list();
                            for (const TokenId id : prompt.tokens)
                              json.text(model->tokenizer->spelling(id));
                            json.end_list();
                          });
  }

  void detokenize(Call& call, Body& body) const {
    check_model(body, server());
    const Field tokens = body["tokens"];
    require_at_most(tokenize_limit(*server().model).max_tokens, tokens.size(), "tokens",
                    tokens.path(), "--max-tokenize-tokens");
    const std::string text = tokenizer().decode(tokens.token_ids(), false);
    std::string out;
    JsonWriter(out).begin_object().key("prompt").text(text).end_object();
    call.exchange.send_json(200, std::move(out));
  }

 private:
  const ServerSettings& server() const { return service_->settings(); }
  const Tokenizer& tokenizer() const { return *server().model->tokenizer; }

  ApiService* service_;
};

}  // namespace

void add_model_routes(ApiService& service, std::vector<Route>& routes) {
  const ModelRoutes self(service);
  routes.push_back({.method = "POST",
                    .path = "/v1/chat/completions",
                    .summary = "Answer messages, which may hold images, documents and video",
                    .request = "ChatRequest",
                    .reply = "ChatCompletion",
                    .may_stream = true,
                    .work = std::bind_front(&ModelRoutes::chat_completions, self)});
  routes.push_back({.method = "POST",
                    .path = "/v1/chat/completions/batch",
                    .summary = "Answer several conversations, with one choice for each",
                    .request = "ChatBatchRequest",
                    .reply = "ChatCompletion",
                    .work = std::bind_front(&ModelRoutes::chat_batch, self)});
  routes.push_back({.method = "POST",
                    .path = "/v1/completions",
                    .summary = "Continue text or token ids",
                    .request = "CompletionRequest",
                    .reply = "Completion",
                    .may_stream = true,
                    .work = std::bind_front(&ModelRoutes::completions, self)});
  routes.push_back({.method = "POST",
                    .path = "/v1/messages",
                    .summary = "Anthropic's Messages API",
                    .request = "MessagesRequest",
                    .reply = "Message",
                    .may_stream = true,
                    .work = std::bind_front(&ModelRoutes::messages, self)});
  routes.push_back({.method = "POST",
                    .path = "/v1/messages/count_tokens",
                    .summary = "Count the tokens of a Messages prompt",
                    .request = "MessagesPrompt",
                    .reply = "TokenCount",
                    .work = std::bind_front(&ModelRoutes::count_tokens, self)});
  routes.push_back({.method = "POST",
                    .path = "/invocations",
                    .summary = "Chat if the body has messages, and otherwise completions",
                    .request = "InvocationRequest",
                    .reply = "Invocation",
                    .may_stream = true,
                    .work = std::bind_front(&ModelRoutes::invocations, self)});
  routes.push_back({.method = "POST",
                    .path = "/tokenize",
                    .summary = "The tokens of a prompt or of messages, with media expanded",
                    .request = "TokenizeRequest",
                    .reply = "Tokens",
                    .work = std::bind_front(&ModelRoutes::tokenize, self)});
  routes.push_back({.method = "POST",
                    .path = "/detokenize",
                    .summary = "The text of token ids",
                    .request = "DetokenizeRequest",
                    .reply = "Text",
                    .work = std::bind_front(&ModelRoutes::detokenize, self)});
}

}  // namespace foveal
