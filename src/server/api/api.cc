#include "server/api/api.h"

#include <algorithm>
#include <atomic>
#include <ctime>
#include <random>
#include <utility>

#include "base/random.h"
#include "chat/chat_service.h"
#include "server/api/api_keys.h"
#include "server/api/exchange.h"
#include "server/api/requests.h"

namespace foveal {
namespace {

constexpr const char* kRequestIdHeader = "X-Request-Id";

/// Probes and scrapers reach these without a key.
constexpr std::string_view kOpenPaths[] = {"/health", "/ping", "/metrics", "/load", "/version"};

/// Routes of vLLM's that foveal lacks, each with all that lies under it.
constexpr std::string_view kUnsupportedPaths[] = {"/load",
                                                  "/invocations",
                                                  "/tokenizer_info",
                                                  "/server_info",
                                                  "/v1/responses",
                                                  "/v1/messages",
                                                  "/v1/chat/completions",
                                                  "/v1/completions",
                                                  "/v1/embeddings",
                                                  "/v2/embed",
                                                  "/pooling",
                                                  "/classify",
                                                  "/score",
                                                  "/v1/score",
                                                  "/rerank",
                                                  "/v1/rerank",
                                                  "/v2/rerank",
                                                  "/generative_scoring",
                                                  "/v1/audio",
                                                  "/inference",
                                                  "/cohere",
                                                  "/reset_prefix_cache",
                                                  "/reset_mm_cache",
                                                  "/reset_encoder_cache",
                                                  "/sleep",
                                                  "/wake_up",
                                                  "/is_sleeping",
                                                  "/pause",
                                                  "/resume",
                                                  "/collective_rpc",
                                                  "/update_weights",
                                                  "/v1/load_lora_adapter",
                                                  "/v1/unload_lora_adapter",
                                                  "/start_profile",
                                                  "/stop_profile"};

bool is_unsupported(std::string_view path) {
  return std::ranges::any_of(kUnsupportedPaths, [&](std::string_view root) {
    return path.starts_with(root) && (path.size() == root.size() || path[root.size()] == '/');
  });
}

std::string new_id() {
  static const uint64_t key = uint64_t{std::random_device()()} << 32 | std::random_device()();
  static std::atomic<uint64_t> count = 0;
  return fmt::format("{:016x}", random_bits(key, count++));
}

/// One request, and the way back.
struct Call {
  http::Request request;
  Exchange exchange;
  std::string id;  // The client's header, or else a new one.
};

class Api {
 public:
  Api(Engine& engine, const ChatOptions& chat, ApiOptions options)
      : engine_(&engine),
        options_(std::move(options)),
        keys_(options_.api_keys),
        reader_(engine.info(), chat, options_),
        chat_(engine, chat) {
    FOVEAL_CHECK(!options_.served_model_names.empty());
  }

  void handle(http::Request request, std::shared_ptr<http::Responder> responder) {
    const std::optional<std::string_view> given_id = request.header(kRequestIdHeader);
    std::string id = given_id ? std::string(*given_id) : new_id();
    http::Headers headers;
    if (options_.enable_request_id_headers) headers.emplace_back(kRequestIdHeader, id);
    Call call{std::move(request), {std::move(responder), std::move(headers)}, std::move(id)};

    const bool is_open = call.request.method == "OPTIONS" ||
                         std::ranges::find(kOpenPaths, call.request.path) != std::end(kOpenPaths);
    if (is_open || keys_.admit(call.request)) return route(std::move(call));
    call.exchange.send_json(401, R"({"error":"Unauthorized"})", {{"WWW-Authenticate", "Bearer"}});
  }

 private:
  /// A route is either answered at once on the network thread, or reads a body off it.
  struct Route {
    std::string_view method;
    std::string_view path;
    void (Api::*answer)(const Call&) const = nullptr;
    void (Api::*work)(const Call&, Body&) = nullptr;
  };

  void route(Call call) {
    static constexpr Route kRoutes[] = {
        {.method = "POST", .path = "/v1/chat/completions", .work = &Api::chat_completions},
        {.method = "POST", .path = "/v1/completions", .work = &Api::completions},
        {.method = "POST", .path = "/tokenize", .work = &Api::tokenize},
        {.method = "POST", .path = "/detokenize", .work = &Api::detokenize},
        {.method = "GET", .path = "/v1/models", .answer = &Api::models},
        {.method = "GET", .path = "/health", .answer = &Api::health},
        {.method = "GET", .path = "/metrics", .answer = &Api::metrics},
        {.method = "GET", .path = "/ping", .answer = &Api::health},
        {.method = "POST", .path = "/ping", .answer = &Api::health},
        {.method = "GET", .path = "/version", .answer = &Api::version}};

    std::string_view path = call.request.path;
    if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
    std::string allowed;
    for (const Route& route : kRoutes) {
      if (route.path != path) continue;
      if (route.method == call.request.method) {
        return route.answer ? (this->*route.answer)(call) : post(route, std::move(call));
      }
      allowed.append(allowed.empty() ? "" : ", ").append(route.method);
    }
    if (!allowed.empty()) {
      call.exchange.send_error(
          {.status = 405, .message = fmt::format("{} takes only {}", path, allowed)},
          {{"Allow", allowed}});
    } else if (is_unsupported(path)) {
      call.exchange.send_error(
          {.status = 501, .message = "foveal does not support the route " + quote(path)});
    } else {
      call.exchange.send_error(
          {.status = 404,
           .message = fmt::format("there is no route {}; OpenAI's routes, such as "
                                  "/v1/chat/completions, need a base URL that ends in /v1",
                                  quote(path))});
    }
  }

  void post(const Route& route, Call call) {
    chat_.post([this, work = route.work, call = std::move(call)]() mutable {
      try {
        Body body(std::move(call.request.body));
        (this->*work)(call, body);
        body.log_unread();
      } catch (...) {
        call.exchange.send_error(ApiError::from(std::current_exception()));
      }
    });
  }

  void chat_completions(const Call& call, Body& body) {
    generate(call, reader_.chat(body), make_chat_format);
  }

  void completions(const Call& call, Body& body) {
    generate(call, reader_.completion(body), make_completion_format);
  }

  void generate(const Call& call, GenerationCall generation,
                decltype(make_chat_format)& make_format) {
    ReplyOptions& reply = generation.reply;
    if (reply.request_id.empty() || call.request.header(kRequestIdHeader)) {
      reply.request_id = checked_request_id(call.id, kRequestIdHeader);
    }
    const bool stream = reply.stream;
    auto format = make_format(std::move(reply), *model().tokenizer);
    chat_.generate(std::move(generation.prompts), std::move(generation.params),
                   call.exchange.watch_client(),
                   stream ? call.exchange.streamed_reply(std::move(format))
                          : call.exchange.whole_reply(std::move(format), chat_));
  }

  void tokenize(const Call& call, Body& body) {
    const bool spell = body["return_token_strs"].boolean_or(false);
    const Exchange& exchange = call.exchange;
    chat_.tokenize(
        reader_.tokenization(body), exchange.watch_client(),
        [this, exchange, spell](const std::vector<PreparedPrompt>& prompts) {
          exchange.send_json(200, describe_tokens(prompts.front().prompt->tokens, spell));
        },
        [exchange](const std::exception_ptr& error) {
          exchange.send_error(ApiError::from(error));
        });
  }

  std::string describe_tokens(const std::vector<TokenId>& tokens, bool spell) const {
    std::string out;
    JsonWriter json(out);
    json.begin_object().key("count").integer(std::ssize(tokens));
    json.key("max_model_len").integer(model().max_model_len);
    json.key("tokens").token_ids(tokens).key("token_strs");
    if (spell) {
      json.begin_list();
      for (const TokenId id : tokens) json.text(model().tokenizer->spelling(id));
      json.end_list();
    } else {
      json.null();
    }
    json.end_object();
    return out;
  }

  void detokenize(const Call& call, Body& body) {
    reader_.check_model(body);
    const std::string text = model().tokenizer->decode(body["tokens"].token_ids(), false);
    std::string out;
    JsonWriter(out).begin_object().key("prompt").text(text).end_object();
    call.exchange.send_json(200, std::move(out));
  }

  void models(const Call& call) const {
    std::string out;
    JsonWriter json(out);
    json.begin_object().key("object").text("list").key("data").begin_list();
    for (const std::string& name : options_.served_model_names) {
      json.begin_object().key("id").text(name).key("object").text("model");
      json.key("created").integer(started_).key("owned_by").text("vllm");
      json.key("root").text(options_.model_root).key("parent").null();
      json.key("max_model_len").integer(model().max_model_len);
      json.key("permission").begin_list().begin_object().key("id").text("modelperm-" + new_id());
      json.key("object").text("model_permission").key("created").integer(started_);
      json.raw(R"("allow_create_engine":false,"allow_sampling":true,"allow_logprobs":true,)"
               R"("allow_search_indices":false,"allow_view":true,"allow_fine_tuning":false,)"
               R"("organization":"*","group":null,"is_blocking":false)");
      json.end_object().end_list().end_object();
    }
    json.end_list().end_object();
    call.exchange.send_json(200, std::move(out));
  }

  void health(const Call& call) const { call.exchange.send_empty(engine_->failure() ? 503 : 200); }

  void metrics(const Call& call) const {
    call.exchange.send(200, "text/plain; version=0.0.4; charset=utf-8",
                       chat_.metrics(options_.served_model_names.front()));
  }

  void version(const Call& call) const {
    call.exchange.send_json(200, R"({"version":")" FOVEAL_VERSION R"("})");
  }

  const ModelInfo& model() const { return engine_->info(); }

  Engine* engine_;
  ApiOptions options_;
  std::time_t started_ = std::time(nullptr);
  ApiKeys keys_;
  RequestReader reader_;
  ChatService chat_;  // Last, so that its tasks end before what they use.
};

}  // namespace

http::Handler make_api(Engine& engine, const ChatOptions& chat, const ApiOptions& options) {
  const auto api = std::make_shared<Api>(engine, chat, options);
  return {.handle =
              [api](http::Request request, std::shared_ptr<http::Responder> responder) {
                api->handle(std::move(request), std::move(responder));
              },
          .refuse =
              [](int status, std::string_view message) {
                const ApiError error{.status = status, .message = std::string(message)};
                return http::Response{status, {{"Content-Type", "application/json"}}, error.json()};
              }};
}

}  // namespace foveal
