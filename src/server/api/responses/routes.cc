#include "server/api/responses/routes.h"

#include <charconv>
#include <utility>

#include "base/split.h"
#include "base/system.h"
#include "server/api/new_id.h"
#include "server/api/responses/item_references.h"

namespace foveal {
namespace {

constexpr const char* kStoreVariable = "VLLM_ENABLE_RESPONSES_API_STORE=1";

RequestError store_is_full() {
  return {RequestError::Kind::kUnavailable, "",
          "running responses fill the store; try again later, or raise "
          "FOVEAL_MAX_STORED_RESPONSE_BYTES"};
}

std::string_view query_value(const http::Request& request, std::string_view name) {
  for (const std::string_view pair : split(request.query, "&")) {
    if (pair.starts_with(name) && pair.substr(name.size()).starts_with('=')) {
      return pair.substr(name.size() + 1);
    }
  }
  return {};
}

/// `input` as a JSON list of items.
std::string input_items(const Field& input) {
  return input.is_text() ? fmt::format(R"([{{"role":"user","content":{}}}])", input.dump())
                         : input.dump();
}

/// A response's place in the store while its request is open. A response that was never written,
/// since its request was refused, leaves the store with it.
class StorePlace {
 public:
  StorePlace(ResponseStore& store, std::string caller, std::string id,
             std::shared_ptr<StoredResponse> response)
      : store_(&store),
        caller_(std::move(caller)),
        id_(std::move(id)),
        response_(std::move(response)) {}
  StorePlace(const StorePlace&) = delete;
  StorePlace& operator=(const StorePlace&) = delete;

  ~StorePlace() {
    if (!is_written_) store_->erase(caller_, id_);
    response_->end();
    make_room();
  }

  StoredResponse& response() const { return *response_; }
  bool make_room() const { return store_->make_room(caller_); }

  void update(ResponseState state) {
    response_->update(std::move(state));
    is_written_ = true;
    make_room();
  }

 private:
  ResponseStore* store_;
  std::string caller_;
  std::string id_;
  std::shared_ptr<StoredResponse> response_;
  bool is_written_ = false;
};

/// Answers once the request is accepted, and from then on writes only to the store.
class BackgroundReply : public ReplyListener {
 public:
  BackgroundReply(Exchange exchange, std::unique_ptr<ReplyWriter> writer,
                  std::shared_ptr<StorePlace> place, bool streams)
      : exchange_(std::move(exchange)),
        writer_(std::move(writer)),
        place_(std::move(place)),
        streams_(streams) {}

  void on_start(std::vector<PreparedPrompt> prompts) override {
    prompt_ = std::move(prompts.front());
    StoredResponse& response = place_->response();
    response.add_events(writer_->opening_events(prompt_));
    started_ = true;
    streams_ ? response.send_events(exchange_, -1) : response.send_object(exchange_);
  }

  void on_delta(ChoiceDelta delta) override {
    place_->response().add_events(writer_->events(std::move(delta), prompt_));
    if (streams_ && !place_->make_room()) throw store_is_full();
  }

  void on_finish(const Usage& usage) override { end(writer_->closing_events(usage)); }

  void on_error(std::exception_ptr error) override {
    const ApiError reported = ApiError::from(error);
    started_ ? end(writer_->error_events(reported)) : exchange_.send_error(reported);
  }

 private:
  void end(const std::string& events) {
    place_->response().add_events(events);
    place_->response().end();
  }

  Exchange exchange_;
  std::unique_ptr<ReplyWriter> writer_;
  std::shared_ptr<StorePlace> place_;
  bool streams_;
  PreparedPrompt prompt_;
  bool started_ = false;
};

class ResponsesRoutes {
  /// What a request takes from the store.
  struct History {
    std::shared_ptr<StoredResponse::Turn> last_turn;
    StoredItems items;
  };

 public:
  ResponsesRoutes(ApiService& service, ResponseStore& store) : service_(&service), store_(&store) {}

  void create(Call& call, Body& body) const {
    const History history = history_of(call, body);
    InferenceRequest request = read_responses_request(body, service_->settings(), history.items);
    service_->identify(call, request);
    ResponseSettings settings{.repeated = repeated_settings(body, request.params.sampling),
                              .background = body["background"].boolean_or(false)};
    // A background response outlives its connection.
    const auto cancellation =
        settings.background ? std::make_shared<Cancellation>() : call.cancellation;
    const std::shared_ptr<StorePlace> place = take_place(
        call, body, history, settings.background ? cancellation : nullptr, request.reply);
    if (place) settings.store = [place](ResponseState state) { place->update(std::move(state)); };

    const bool background = settings.background;
    auto writer =
        make_responses_writer(request.reply, std::move(settings), *service_->model().tokenizer);
    auto listener = background ? std::make_shared<BackgroundReply>(call.exchange, std::move(writer),
                                                                   place, request.reply.stream)
                               : service_->listener_for(call, request.reply, std::move(writer));
    service_->chat().generate(std::move(request), cancellation,
                              service_->counted(std::move(listener)));
  }

  void count_tokens(Call& call, Body& body) const {
    const StoredItems items = history_of(call, body).items;
    service_->send_tokens(call, read_responses_request(body, service_->settings(), items),
                          [](JsonWriter& json, const Prompt& prompt) {
                            json.key("object")
                                .text("response.input_tokens")
                                .key("input_tokens")
                                .integer(prompt.size());
                          });
  }

  void retrieve(Call& call) const {
    const std::shared_ptr<StoredResponse> response = find(call, "response_id", call.parameter);
    const std::string_view stream = query_value(call.request, "stream");
    if (stream != "true" && stream != "True" && stream != "1")
      return response->send_object(call.exchange);
    int64_t after = -1;
    if (const std::string_view text = query_value(call.request, "starting_after"); !text.empty()) {
      const auto [end, error] = std::from_chars(text.begin(), text.end(), after);
      if (error != std::errc() || end != text.end()) {
        throw bad_value("starting_after", "must be an event's sequence_number, not {}",
                        quote(text));
      }
    }
    response->send_events(call.exchange, after);
  }

  void cancel(Call& call) const {
    find(call, "response_id", call.parameter)->cancel(call.exchange);
  }

  void erase(Call& call) const {
    find(call, "response_id", call.parameter)->stop();
    store_->erase(call.caller, call.parameter);
    std::string out;
    JsonWriter json(out);
    json.begin_object().key("id").text(call.parameter).raw(R"("object":"response","deleted":true)");
    json.end_object();
    call.exchange.send_json(200, std::move(out));
  }

 private:
  bool is_storing() const { return service_->options().enable_responses_api_store; }

  std::string why_missing() const {
    return is_storing() ? "it may have made way for newer ones, or belong to another key"
                        : fmt::format("this server stores none without {}", kStoreVariable);
  }

  std::shared_ptr<StoredResponse> find(const Call& call, const std::string& field,
                                       const std::string& id) const {
    if (auto response = store_->find(call.caller, id)) return response;
    throw RequestError(RequestError::Kind::kNotFound, field,
                       "the response {} was not found: {}; send the whole conversation in input",
                       quote(id), why_missing());
  }

  History history_of(const Call& call, Body& body) const {
    History history;
    if (const Field id = body["previous_response_id"]) {
      history.items.earlier =
          find(call, id.path(), std::string(id.text()))->conversation(history.last_turn);
    }
    history.items.input =
        resolve_item_references(body["input"], *store_, call.caller, why_missing());
    return history;
  }

  /// Returns null if the response is not to be stored. Clients set `store` by default, so where it
  /// cannot be done the response only says so.
  std::shared_ptr<StorePlace> take_place(const Call& call, Body& body, const History& history,
                                         const std::shared_ptr<Cancellation>& background,
                                         ReplyOptions& reply) const {
    const auto without_store = [&](const RequestError& why) -> std::shared_ptr<StorePlace> {
      if (background) throw why.at("background");
      return nullptr;
    };
    if (!body["store"].boolean_or(true)) {
      return without_store(bad_value("background", "needs store to be true"));
    }
    if (!is_storing()) {
      return without_store(
          bad_value("background", "needs foveal to be started with {}", kStoreVariable));
    }
    const std::shared_ptr<StoredResponse::Turn>& earlier = history.last_turn;
    const std::shared_ptr<const Json>& resolved = history.items.input;
    std::string items = input_items(resolved ? Field(*resolved, "input") : body["input"]);
    if (items.size() + (earlier ? earlier->bytes : 0) > store_->max_conversation_bytes()) {
      return without_store(
          bad_value("background",
                    "needs the conversation to be stored, but it is over {}; send less, or raise "
                    "FOVEAL_MAX_STORED_RESPONSE_BYTES to twice its size",
                    format_bytes(store_->max_conversation_bytes())));
    }
    const StoredResponse::Keep keep = [store = store_, caller = call.caller](std::string text) {
      return store->keep(caller, std::move(text));
    };
    const auto response = std::make_shared<StoredResponse>(
        std::make_shared<StoredResponse::Turn>(earlier, keep(std::move(items))), keep, background,
        background && reply.stream);
    if (!store_->make_room(call.caller)) return without_store(store_is_full());
    // A client may choose the same request id twice.
    const std::string given_id = reply.request_id;
    while (!store_->add(call.caller, "resp_" + reply.request_id, response)) {
      reply.request_id = fmt::format("{}-{}", given_id, new_id());
    }
    return std::make_shared<StorePlace>(*store_, call.caller, "resp_" + reply.request_id, response);
  }

  ApiService* service_;
  ResponseStore* store_;
};

}  // namespace

void add_responses_routes(ApiService& service, ResponseStore& store, std::vector<Route>& routes) {
  const ResponsesRoutes self(service, store);
  routes.push_back({.method = "POST",
                    .path = "/v1/responses",
                    .summary = "OpenAI's Responses API",
                    .request = "ResponsesRequest",
                    .reply = "Response",
                    .may_stream = true,
                    .work = std::bind_front(&ResponsesRoutes::create, self)});
  routes.push_back({.method = "POST",
                    .path = "/v1/responses/input_tokens",
                    .summary = "Count the tokens of a response's input",
                    .request = "ResponsesRequest",
                    .reply = "TokenCount",
                    .work = std::bind_front(&ResponsesRoutes::count_tokens, self)});
  routes.push_back({.method = "GET",
                    .path = "/v1/responses/{response_id}",
                    .summary = "A stored response; with ?stream=true&starting_after=N, the events "
                               "of a background stream",
                    .reply = "Response",
                    .may_stream = true,
                    .answer = std::bind_front(&ResponsesRoutes::retrieve, self)});
  routes.push_back({.method = "DELETE",
                    .path = "/v1/responses/{response_id}",
                    .summary = "Forget a stored response",
                    .reply = "Deletion",
                    .answer = std::bind_front(&ResponsesRoutes::erase, self)});
  routes.push_back({.method = "POST",
                    .path = "/v1/responses/{response_id}/cancel",
                    .summary = "Cancel a background response",
                    .reply = "Response",
                    .answer = std::bind_front(&ResponsesRoutes::cancel, self)});
}

}  // namespace foveal
