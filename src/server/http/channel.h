#pragma once

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "server/http/listener.h"
#include "server/http/tls_context.h"

namespace foveal::http {

/// The bytes to and from one client, in the clear or under TLS. One read and one write may be
/// pending at a time; their callbacks must keep the channel alive, and never run within the call.
class Channel {
 public:
  using Executor = boost::asio::io_context::executor_type;
  /// The end of the input is the error `eof`.
  using Done = std::function<void(const boost::system::error_code& error, size_t bytes)>;

  /// `tls` may be null. With it, the first read shakes hands.
  Channel(boost::asio::io_context& io, Client& client, const TlsContext& tls);

  Executor executor() { return socket_.get_executor(); }
  bool is_open() const { return socket_.is_open(); }

  /// Why TLS gave up on the client; empty if it did not.
  const std::string& tls_failure() const { return tls_failure_; }

  void read_some(std::span<char> buffer, Done done);
  void write_some(std::string_view bytes, Done done);

  /// Tells the client that nothing more will be written.
  void finish_writing();
  void close();

 private:
  using Socket = boost::asio::basic_stream_socket<boost::asio::generic::stream_protocol, Executor>;
  /// Returns as SSL_read_ex does.
  using TlsCall = std::function<int(size_t* bytes)>;

  void repeat_until_done(TlsCall call, Done done);
  void send_close_notify();

  Socket socket_;
  std::unique_ptr<SSL, void (*)(SSL*)> tls_;
  bool tls_ended_ = false;  // After a failure or a goodbye, nothing more may be sent.
  std::string tls_failure_;
};

}  // namespace foveal::http
