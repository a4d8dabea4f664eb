#pragma once

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/channel.h"
#include "server/http/http_server.h"
#include "server/http/listener.h"
#include "server/http/reply.h"
#include "server/http/request_parser.h"

namespace foveal::http {

using Clock = std::chrono::steady_clock;

class Connection;

/// What all the connections of a server share.
struct Service {
  ServerOptions options;
  int port = 0;  // The bound port, which differs from `options.port` if that is 0.
  TlsContext tls;
  std::shared_ptr<BodyBudget> bodies;
  Handler handler;
  std::function<void(const std::shared_ptr<Connection>&)> on_close;
  std::atomic<int> open_replies = 0;
  size_t open_connections = 0;
  std::string_view connection_setting = "FOVEAL_HTTP_MAX_CONNECTIONS";  // For error messages.

  bool is_crowded() const { return open_connections > options.max_connections; }
};

/// One client, whose requests are answered one at a time and in order. A read stays pending while
/// a reply is being made, since that is the only way to see the client leave. It belongs to the
/// network thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(boost::asio::io_context& io, Client client, Service& service);

  void start();

  /// Ends the connection if the client has missed a deadline, and keeps a silent stream alive.
  void check_deadlines(Clock::time_point now);

  /// Takes no further request, and closes once the reply under way has been sent.
  void drain();

  /// Closes as soon as what the application has already written is sent, or else at `deadline`.
  void stop(Clock::time_point deadline);

 private:
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  Clock::time_point stall_deadline() const { return Clock::now() + service_.options.stall_timeout; }
  std::string_view unparsed() const { return {input_.data() + parsed_, received_ - parsed_}; }

  /// Runs `step`. If it throws, the error is logged and only this connection is closed.
  template <class Step>
  void guarded(const Step& step);

  void await_input(Clock::duration timeout);
  bool is_stalled_under_pressure(Clock::time_point now) const;

  void read();
  void on_read(const boost::system::error_code& error, size_t bytes);
  void resize_input(size_t free_bytes);
  void parse();
  bool admit();
  void dispatch();
  void refuse(int status, std::string_view message);
  void refuse(Response response);
  Response refusal(int status, std::string_view message, std::string_view path = {}) const;

  void open_reply(Framing framing);
  void flush();
  void write();
  void on_write(const boost::system::error_code& error, size_t bytes);
  void close_reply(std::string_view failure);

  void linger();
  void close(std::string_view failure);

  Service& service_;
  Channel channel_;
  std::string peer_;
  bool surplus_ = false;  // Accepted beyond `max_connections`, so it may only GET.

  std::vector<char> input_;  // Unparsed bytes lie in [parsed_, received_).
  size_t parsed_ = 0;
  size_t received_ = 0;
  size_t read_bytes_;  // The size of the next read, which grows while reads come back full.
  bool reading_ = false;
  bool input_ended_ = false;
  bool discarding_ = false;  // No further request will be served.
  Clock::time_point read_deadline_ = kNever;
  Clock::time_point awaited_since_;  // When the read timeout began; body bytes move it forward.

  // At most one of these is set: the request being read, or the reply to it.
  std::optional<RequestParser> parser_;
  std::shared_ptr<Reply> reply_;
  std::string request_line_;
  AnsweredRequest answered_;  // Completed when the reply closes.
  bool logged_ = false;       // Whether the request gets a line in the access log.
  Clock::time_point request_start_;

  std::string output_;  // Not empty while a write is pending.
  size_t sent_ = 0;
  Clock::time_point last_write_;
  Clock::time_point write_deadline_ = kNever;
  Clock::time_point stop_deadline_ = kNever;
};

}  // namespace foveal::http
