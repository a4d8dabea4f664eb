#include "server/api/api.h"

#include <algorithm>
#include <utility>

#include "server/api/access.h"
#include "server/api/body_text.h"
#include "server/api/http_metrics.h"
#include "server/api/missing_routes.h"
#include "server/api/model_routes.h"
#include "server/api/new_id.h"
#include "server/api/pooling/routes.h"
#include "server/api/responses/routes.h"
#include "server/api/server_routes.h"
#include "server/api/web/web_routes.h"

namespace foveal {
namespace {

std::string_view without_final_slash(std::string_view path) {
  return path.size() > 1 && path.ends_with('/') ? path.substr(0, path.size() - 1) : path;
}

/// Checks each request's access, and hands it to its route.
class Api {
 public:
  Api(Engine& engine, const ChatOptions& chat, const ApiOptions& options)
      : keys_(options.api_keys),
        store_(options.max_stored_response_bytes),
        service_(engine, chat, options) {
    add_model_routes(service_, routes_);
    add_responses_routes(service_, store_, routes_);
    add_pooling_routes(service_, routes_);
    add_server_routes(service_, errors_, routes_);
    routes_.push_back({.method = "GET",
                       .path = "/metrics",
                       .summary = "Prometheus metrics",
                       .reply = "text/plain",
                       .answer = [this](const Call& call) { metrics(call); }});
    add_web_routes(options, routes_);
  }

  void handle(http::Request request, std::shared_ptr<http::Responder> responder) {
    const std::optional<std::string_view> given_id = request.header(kRequestIdHeader);
    std::string id = given_id ? std::string(*given_id) : new_id();
    http::Headers headers;
    if (service_.options().enable_request_id_headers) headers.emplace_back(kRequestIdHeader, id);
    const ErrorShape shape = error_shape_of(request.path);
    Call call{std::move(request), {std::move(responder), std::move(headers), shape}, std::move(id)};

    if (std::optional<http::Response> refusal = screen(call.request)) {
      return call.exchange.send(std::move(*refusal));
    }
    if (const std::optional<size_t> key = keys_.find(call.request))
      call.caller = std::to_string(*key);
    route(std::move(call));
  }

  std::optional<http::Response> screen(const http::Request& request) {
    std::optional<http::Response> refusal = refuse_access(request, keys_);
    // The web page finds out in this way that it needs a key, which is no error to show.
    if (refusal && request.path != "/status") {
      errors_.add(route_path(request.path), {.status = refusal->status}, std::nullopt);
    }
    return refusal;
  }

  http::Response refuse(int status, std::string_view message, std::string_view path) {
    const ApiError error{.status = status, .message = std::string(message)};
    errors_.add(route_path(path), error, std::nullopt);
    return {status, {{"Content-Type", "application/json"}}, error.json(error_shape_of(path))};
  }

  void observe(const http::AnsweredRequest& request) {
    http_metrics_.count(request, route_path(request.path));
  }

 private:
  /// The path of the routes that `asked` belongs to; empty if there are none.
  std::string_view route_path(std::string_view asked) const {
    asked = without_final_slash(asked);
    if (is_unserved_route(asked)) return {};
    const auto first = std::ranges::find_if(
        routes_, [&](const Route& route) { return route.match(asked).has_value(); });
    return first == routes_.end() ? "" : first->path;
  }

  void report_errors(Call& call, std::string_view path, std::optional<std::string> audience) {
    call.exchange.report_errors_to(
        [this, path, audience = std::move(audience)](const ApiError& error) {
          errors_.add(path, error, audience);
        });
  }

  void route(Call call) {
    const std::string_view asked = without_final_slash(call.request.path);
    const std::string_view path = route_path(asked);
    report_errors(call, path, RecentErrors::audience_of(call));
    if (path.empty()) return call.exchange.send_error(missing_route(asked));

    // The transport leaves out the body of a reply to HEAD.
    const std::string method = call.request.method == "HEAD" ? "GET" : call.request.method;
    std::string allowed;
    for (const Route& route : routes_) {
      if (route.path != path) continue;
      if (!route.disabled.empty()) {
        return call.exchange.send_error(
            {.status = 404,
             .message = fmt::format("{} exists only with {}", path, route.disabled)});
      }
      if (route.method == method) {
        call.parameter = route.match(asked).value_or("");
        return route.answer ? answer(route, call) : post(route, std::move(call));
      }
      allowed.append(allowed.empty() ? "" : ", ")
          .append(route.method == "GET" ? "GET, HEAD" : route.method);
    }
    call.exchange.send_error(
        {.status = 405, .message = fmt::format("{} takes only {}", path, allowed)},
        {{"Allow", allowed}});
  }

  static void answer(const Route& route, Call& call) {
    try {
      route.answer(call);
    } catch (const RequestError&) {
      call.exchange.send_error(ApiError::from(std::current_exception()));
    }
  }

  void post(const Route& route, Call call) {
    call.cancellation = call.exchange.watch_client();
    service_.chat().post([this, &route, call = std::move(call)]() mutable {
      try {
        call.cancellation->check();
        Body body(take_body_text(call.request), std::move(call.request.share));
        // A salt keeps apart tenants who share a key, so their messages are shown to nobody.
        if (Field(*body.json(), "")["cache_salt"]) report_errors(call, route.path, std::nullopt);
        route.work(call, body);
        body.log_unread();
      } catch (...) {
        call.exchange.send_error(ApiError::from(std::current_exception()));
      }
    });
  }

  void metrics(const Call& call) {
    const std::string& model_name = service_.options().served_model_names.front();
    call.exchange.send({200,
                        {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}},
                        service_.chat().metrics(model_name) + http_metrics_.text()});
  }

  ApiKeys keys_;
  HttpMetrics http_metrics_;
  RecentErrors errors_;
  ResponseStore store_;
  std::vector<Route> routes_;  // The first to match wins, so a fixed path precedes a `{name}`.
  ApiService service_;         // Last, so that its tasks end before what they use.
};

}  // namespace

http::Handler make_api(Engine& engine, const ChatOptions& chat, const ApiOptions& options) {
  const auto api = std::make_shared<Api>(engine, chat, options);
  return {.handle = std::bind_front(&Api::handle, api),
          .refuse = std::bind_front(&Api::refuse, api),
          .screen = std::bind_front(&Api::screen, api),
          .observe = std::bind_front(&Api::observe, api),
          .polled_paths = {"/status"}};
}

}  // namespace foveal
