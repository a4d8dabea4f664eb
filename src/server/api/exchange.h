#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "chat/chat_service.h"
#include "server/api/errors.h"
#include "server/api/reply_writer.h"
#include "server/http/http_server.h"

namespace foveal {

/// Sends one client its response, as JSON or as server-sent events. Copies share the connection.
class Exchange {
 public:
  /// Every response carries `headers`.
  Exchange(std::shared_ptr<http::Responder> responder, http::Headers headers,
           ErrorShape error_shape);

  /// These two hold for copies made afterwards too. `headers` is called as the response begins.
  void add_headers(std::function<http::Headers()> headers) { late_headers_ = std::move(headers); }
  void report_errors_to(std::function<void(const ApiError&)> observer) {
    on_error_ = std::move(observer);
  }

  void send(http::Response response) const;
  void send_json(int status, std::string body) const;
  void send_error(const ApiError& error, http::Headers headers = {}) const;

  /// For a stream of server-sent events that no ReplyWriter writes directly.
  void begin_events() const;
  void write_events(std::string events) const;
  void end_events() const { responder_->end(); }

  /// A cancellation that fires when the client disconnects. Call it once.
  std::shared_ptr<Cancellation> watch_client() const;

  /// Sends each delta as it comes.
  std::shared_ptr<ReplyListener> streamed_reply(std::unique_ptr<ReplyWriter> writer) const;

  /// Gathers the deltas and sends their sum, which is formatted on `chat`'s text threads.
  std::shared_ptr<ReplyListener> whole_reply(std::unique_ptr<ReplyWriter> writer,
                                             ChatService& chat) const;

 private:
  class Stream;

  http::Headers with(http::Headers more) const;

  std::shared_ptr<http::Responder> responder_;
  http::Headers headers_;
  ErrorShape error_shape_;
  std::function<http::Headers()> late_headers_;
  std::function<void(const ApiError&)> on_error_;
};

}  // namespace foveal
