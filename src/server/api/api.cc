#include "server/api/api.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <ctime>
#include <functional>
#include <span>
#include <utility>

#include "base/limits.h"
#include "chat/chat_service.h"
#include "chat/request/sampling.h"
#include "server/api/access.h"
#include "server/api/anthropic/anthropic.h"
#include "server/api/body_text.h"
#include "server/api/exchange.h"
#include "server/api/http_metrics.h"
#include "server/api/missing_routes.h"
#include "server/api/new_id.h"
#include "server/api/openai/reply_format.h"
#include "server/api/openai/requests.h"
#include "server/api/responses/responses.h"

namespace foveal {
namespace {

constexpr const char* kRequestIdHeader = "X-Request-Id";
constexpr const char* kRankHeader = "X-data-parallel-rank";
constexpr std::string_view kStoredResponses = "/v1/responses/";

std::string_view without_final_slash(std::string_view path) {
  return path.size() > 1 && path.ends_with('/') ? path.substr(0, path.size() - 1) : path;
}

std::optional<int> pinned_rank(const http::Request& request) {
  const std::optional<std::string_view> text = request.header(kRankHeader);
  if (!text || text->empty()) return std::nullopt;
  int rank = 0;
  const auto [stop, error] = std::from_chars(text->begin(), text->end(), rank);
  if (error == std::errc() && stop == text->end()) return rank;
  throw bad_value(kRankHeader, "must be the number of a replica, such as 0, not {}", quote(*text));
}

/// One HTTP request, and the connection that its response goes to.
struct Call {
  http::Request request;
  Exchange exchange;
  std::string id;                              // The client's header, or else a new one.
  std::shared_ptr<Cancellation> cancellation;  // Set only for routes that read a body.
};

class Api {
 public:
  Api(Engine& engine, const ChatOptions& chat, ApiOptions options)
      : engine_(&engine),
        options_(std::move(options)),
        keys_(options_.api_keys),
        chat_options_(chat),
        chat_(engine, chat) {
    FOVEAL_CHECK(!options_.served_model_names.empty());
  }

  void handle(http::Request request, std::shared_ptr<http::Responder> responder) {
    const std::optional<std::string_view> given_id = request.header(kRequestIdHeader);
    std::string id = given_id ? std::string(*given_id) : new_id();
    http::Headers headers;
    if (options_.enable_request_id_headers) headers.emplace_back(kRequestIdHeader, id);
    const ErrorShape shape = error_shape_of(request.path);
    Call call{std::move(request), {std::move(responder), std::move(headers), shape}, std::move(id)};

    if (std::optional<http::Response> refusal = screen(call.request)) {
      return call.exchange.send(std::move(*refusal));
    }
    route(std::move(call));
  }

  std::optional<http::Response> screen(const http::Request& request) const {
    return refuse_access(request, keys_);
  }

  void observe(const http::AnsweredRequest& request) {
    const std::span<const Route> all = routes();
    const auto route = std::ranges::find(all, without_final_slash(request.path), &Route::path);
    http_metrics_.count(request, route == all.end() ? "" : route->path);
  }

 private:
  /// A route has either `answer`, which runs on the network thread, or `work`, which reads the body
  /// on a text thread.
  struct Route {
    std::string_view method;
    std::string_view path;
    void (Api::*answer)(const Call&) = nullptr;
    void (Api::*work)(Call&, Body&) = nullptr;
    bool needs_dev_mode = false;
  };

  static std::span<const Route> routes() {
    static constexpr Route kRoutes[] = {
        {.method = "POST", .path = "/v1/chat/completions", .work = &Api::chat_completions},
        {.method = "POST", .path = "/v1/completions", .work = &Api::completions},
        {.method = "POST", .path = "/v1/responses", .work = &Api::responses},
        {.method = "POST", .path = "/v1/messages", .work = &Api::messages},
        {.method = "POST", .path = "/v1/messages/count_tokens", .work = &Api::count_tokens},
        {.method = "POST", .path = "/invocations", .work = &Api::invocations},
        {.method = "POST", .path = "/tokenize", .work = &Api::tokenize},
        {.method = "POST", .path = "/detokenize", .work = &Api::detokenize},
        {.method = "GET", .path = "/v1/models", .answer = &Api::models},
        {.method = "GET", .path = "/health", .answer = &Api::health},
        {.method = "GET", .path = "/metrics", .answer = &Api::metrics},
        {.method = "GET", .path = "/ping", .answer = &Api::health},
        {.method = "POST", .path = "/ping", .answer = &Api::health},
        {.method = "GET", .path = "/load", .answer = &Api::load},
        {.method = "GET", .path = "/version", .answer = &Api::version},
        {"POST", "/reset_prefix_cache", &Api::reset_prefix_cache, nullptr, true},
        {"POST", "/reset_encoder_cache", &Api::reset_prefix_cache, nullptr, true},
        {"POST", "/reset_mm_cache", &Api::reset_mm_cache, nullptr, true},
        {"GET", "/server_info", &Api::server_info, nullptr, true}};
    return kRoutes;
  }

  void route(Call call) {
    const std::string_view path = without_final_slash(call.request.path);
    std::string allowed;
    for (const Route& route : routes()) {
      if (route.path != path) continue;
      if (route.needs_dev_mode && !options_.dev_mode) {
        return call.exchange.send_error(
            {.status = 404,
             .message = fmt::format("{} exists only with VLLM_SERVER_DEV_MODE=1", path)});
      }
      if (route.method == call.request.method) {
        return route.answer ? (this->*route.answer)(call) : post(route, std::move(call));
      }
      allowed.append(allowed.empty() ? "" : ", ").append(route.method);
    }
    if (!allowed.empty()) {
      call.exchange.send_error(
          {.status = 405, .message = fmt::format("{} takes only {}", path, allowed)},
          {{"Allow", allowed}});
    } else if (path.starts_with(kStoredResponses) && !path.ends_with("render")) {
      const std::string_view id = path.substr(kStoredResponses.size());
      call.exchange.send_error(ApiError::from(
          std::make_exception_ptr(no_stored_response("response_id", id.substr(0, id.find('/'))))));
    } else {
      call.exchange.send_error(missing_route(path));
    }
  }

  void post(const Route& route, Call call) {
    call.cancellation = call.exchange.watch_client();
    chat_.post([this, work = route.work, call = std::move(call)]() mutable {
      try {
        call.cancellation->check();
        Body body(take_body_text(call.request), std::move(call.request.share));
        (this->*work)(call, body);
        body.log_unread();
      } catch (...) {
        call.exchange.send_error(ApiError::from(std::current_exception()));
      }
    });
  }

  void chat_completions(Call& call, Body& body) {
    generate(call, read_chat_request(body, server_), [&](ReplyOptions reply) {
      return make_chunk_writer(make_chat_format(std::move(reply), *model().tokenizer));
    });
  }

  void completions(Call& call, Body& body) {
    generate(call, read_completion_request(body, server_), [&](ReplyOptions reply) {
      return make_chunk_writer(make_completion_format(std::move(reply), *model().tokenizer));
    });
  }

  /// SageMaker sends every kind of request to this one path.
  void invocations(Call& call, Body& body) {
    body["messages"] ? chat_completions(call, body) : completions(call, body);
  }

  void responses(Call& call, Body& body) {
    InferenceRequest request = read_responses_request(body, server_);
    std::string settings = repeated_settings(body, request.params.sampling);
    generate(call, std::move(request), [&](ReplyOptions reply) {
      return make_responses_writer(std::move(reply), std::move(settings), *model().tokenizer);
    });
  }

  void messages(Call& call, Body& body) {
    generate(call, read_anthropic_request(body, server_), make_anthropic_writer);
  }

  void count_tokens(Call& call, Body& body) {
    send_tokens(call, read_anthropic_prompt(body, server_), [](const std::vector<TokenId>& tokens) {
      return fmt::format(R"({{"input_tokens":{}}})", tokens.size());
    });
  }

  void generate(const Call& call, InferenceRequest request,
                const std::function<std::unique_ptr<ReplyWriter>(ReplyOptions)>& make_writer) {
    ReplyOptions& reply = request.reply;
    if (reply.request_id.empty() || call.request.header(kRequestIdHeader)) {
      reply.request_id = checked_request_id(call.id, kRequestIdHeader);
    }
    request.params.request_id = reply.request_id;
    request.params.data_parallel_rank = pinned_rank(call.request);
    request.prompts.caller = caller_of(call);
    auto listener = reply.stream ? call.exchange.streamed_reply(make_writer(reply))
                                 : call.exchange.whole_reply(make_writer(reply), chat_);
    chat_.generate(std::move(request), call.cancellation, counted(std::move(listener)));
  }

  /// The same listener, which counts towards /load until the chat path lets go of it.
  std::shared_ptr<ReplyListener> counted(std::shared_ptr<ReplyListener> listener) {
    ++load_;
    ReplyListener* const pointer = listener.get();
    return {pointer, [this, listener = std::move(listener)](ReplyListener*) { --load_; }};
  }

  void tokenize(Call& call, Body& body) {
    const bool spell = body["return_token_strs"].boolean_or(false);
    send_tokens(call, read_tokenize_request(body, server_),
                [this, spell](const std::vector<TokenId>& tokens) {
                  return describe_tokens(tokens, spell);
                });
  }

  void send_tokens(const Call& call, InferenceRequest request,
                   std::function<std::string(const std::vector<TokenId>&)> describe) {
    request.prompts.caller = caller_of(call);
    const Exchange& exchange = call.exchange;
    chat_.tokenize(
        std::move(request), call.cancellation,
        [exchange, describe = std::move(describe)](const std::vector<PreparedPrompt>& prompts) {
          exchange.send_json(200, describe(prompts.front().prompt->tokens));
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

  void detokenize(Call& call, Body& body) {
    check_model(body, server_);
    const Field tokens = body["tokens"];
    require_at_most(tokenize_limit(model()).max_tokens, tokens.size(), "tokens", tokens.path(),
                    "--max-tokenize-tokens");
    const std::string text = model().tokenizer->decode(tokens.token_ids(), false);
    std::string out;
    JsonWriter(out).begin_object().key("prompt").text(text).end_object();
    call.exchange.send_json(200, std::move(out));
  }

  void models(const Call& call) {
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

  void health(const Call& call) { call.exchange.send({engine_->failure() ? 503 : 200}); }

  void metrics(const Call& call) {
    call.exchange.send({200,
                        {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}},
                        chat_.metrics(options_.served_model_names.front()) + http_metrics_.text()});
  }

  void load(const Call& call) {
    call.exchange.send_json(200, fmt::format(R"({{"server_load":{}}})", load_.load()));
  }

  void version(const Call& call) {
    call.exchange.send_json(200, R"({"version":")" FOVEAL_VERSION R"("})");
  }

  /// The engine forgets prefixes and encoded media together, and takes up to a step to answer.
  void reset_prefix_cache(const Call& call) {
    chat_.post([engine = engine_, exchange = call.exchange] {
      exchange.send_json(200, fmt::format(R"({{"success":{}}})", engine->reset_prefix_cache()));
    });
  }

  void reset_mm_cache(const Call& call) {
    chat_.reset_media_cache();
    call.exchange.send({200});
  }

  void server_info(const Call& call) {
    std::string out;
    JsonWriter json(out);
    json.begin_object().key("vllm_config").begin_object().key("model_config").begin_object();
    json.key("model").text(options_.model_root).key("model_type").text(model().model_type);
    json.key("max_model_len").integer(model().max_model_len).end_object();
    json.key("cache_config").begin_object();
    for (const auto& [name, value] : model().cache_settings) json.key(name).text(value);
    json.end_object().end_object().end_object();
    call.exchange.send_json(200, std::move(out));
  }

  std::string caller_of(const Call& call) const {
    const std::optional<size_t> key = keys_.find(call.request);
    return key ? std::to_string(*key) : "";
  }

  const ModelInfo& model() const { return engine_->info(); }

  Engine* engine_;
  ApiOptions options_;
  std::time_t started_ = std::time(nullptr);
  ApiKeys keys_;
  HttpMetrics http_metrics_;
  ChatOptions chat_options_;
  ServerSettings server_{&engine_->info(), &chat_options_, &options_};
  std::atomic<int> load_ = 0;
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
              [](int status, std::string_view message, std::string_view path) {
                const ApiError error{.status = status, .message = std::string(message)};
                return http::Response{status,
                                      {{"Content-Type", "application/json"}},
                                      error.json(error_shape_of(path))};
              },
          .screen = [api](const http::Request& request) { return api->screen(request); },
          .observe = [api](const http::AnsweredRequest& request) { api->observe(request); }};
}

}  // namespace foveal
