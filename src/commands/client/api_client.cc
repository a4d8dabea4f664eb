#include "commands/client/api_client.h"

#include <utility>

#include "chat/request/json_parser.h"
#include "commands/client/terminal.h"
#include "net/event_stream.h"

namespace foveal::cli {
namespace {

/// Servers put it in `error.message`, `error`, `message` or `detail`.
std::string error_message_in(const Field& body) {
  const Field error = body["error"];
  for (const Field& text :
       {error.is_object() ? error["message"] : error, body["message"], body["detail"]}) {
    if (text.is_text()) return harmless(text.text());
  }
  return "no reason was given";
}

ApiRefusal refusal_in(const Field& body, std::string_view lead, int status) {
  const Field error = body["error"];
  const bool names_field = error.is_object() && error["param"].is_text();
  return {lead, status, names_field ? harmless(error["param"].text()) : "", error_message_in(body)};
}

}  // namespace

ApiClient::ApiClient(Url base, std::optional<std::string> api_key)
    : base_(std::move(base)), api_key_(std::move(api_key)) {}

std::string ApiClient::first_model() const {
  net::Request request = request_for("models");
  request.max_bytes = uint64_t{16} << 20;
  try {
    net::Response response = net::fetch(request);
    if (!response.ok()) fail(response);
    const auto json = parse_json_object(std::move(response.body), "");
    return std::string(Field(*json, "")["data"].item(0)["id"].text());
  } catch (const net::Failure& failure) {
    fail_unanswered(failure);
  } catch (const RequestError& error) {
    fail_unreadable(error);
  }
}

void ApiClient::stream(std::string_view route, std::string_view body,
                       const std::function<void(const Field&)>& on_chunk,
                       const std::function<bool()>& cancelled) const {
  bool begun = false;
  bool done = false;
  const net::EventStream::OnData on_data = [&](std::string_view data) {
    done = done || trimmed(data) == "[DONE]";
    if (done) return;
    const auto json = parse_json_object(std::string(data), "");
    const Field chunk(*json, "");
    if (const Field error = chunk["error"]) {
      const bool is_unavailable = error.is_object() && error["code"].equals("503");
      throw refusal_in(chunk, "the reply failed", is_unavailable ? 503 : 500);
    }
    on_chunk(chunk);
  };

  net::EventStream events;
  net::Request request = request_for(route);
  request.method = net::Method::kPost;
  request.body = body;
  request.stall_timeout = {};  // A queue or a long prompt may take any time.
  request.cancelled = cancelled;
  request.on_body = [&](const net::Response&, std::string_view bytes) {
    begun = true;
    events.feed(bytes, on_data);
  };
  try {
    if (const net::Response response = net::fetch(request); !response.ok()) fail(response);
    events.finish(on_data);
  } catch (const net::Failure& failure) {
    if (failure.kind() == net::Failure::Kind::kCancelled) return;
    if (!begun) fail_unanswered(failure);
  } catch (const RequestError& error) {
    fail_unreadable(error);
  }
  if (!done) throw Error("the reply from {} broke off before its end", base_.shown());
}

net::Request ApiClient::request_for(std::string_view route) const {
  return {.url = *base_.follow(route), .keep_error_body = true, .bearer_token = api_key_};
}

void ApiClient::fail(const net::Response& response) const {
  if (response.status == 401) {
    throw Error("the server at {} {}; give it with --api-key or OPENAI_API_KEY", base_.shown(),
                api_key_ ? "wants another API key" : "needs an API key");
  }
  const std::string lead = fmt::format("the server answered {}", response.status);
  try {
    throw refusal_in(Field(*parse_json_object(response.body, ""), ""), lead, response.status);
  } catch (const RequestError&) {
    throw ApiRefusal(lead, response.status, "", quote(response.body) + "; check --url");
  }
}

void ApiClient::fail_unanswered(const net::Failure& failure) const {
  throw Error("no server answers at {} ({}); start one with `foveal serve MODEL`, or give --url",
              base_.shown(), harmless(failure.what()));
}

void ApiClient::fail_unreadable(const RequestError& error) const {
  throw Error("the server at {} does not answer in OpenAI's format ({}); check --url",
              base_.shown(), harmless(error.what()));
}

}  // namespace foveal::cli
