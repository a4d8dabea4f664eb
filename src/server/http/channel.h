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

/// One client's socket, plain or under TLS. One read and one write may be pending at a time. Their
/// callbacks must keep the channel alive, and never run inside the call that started them.
class Channel {
 public:
  using Executor = boost::asio::io_context::executor_type;
  /// The end of the input is the error `eof`.
  using Done = std::function<void(const boost::system::error_code& error, size_t bytes)>;

  /// `tls` is null for plain HTTP. Otherwise the first read performs the handshake.
  Channel(boost::asio::io_context& io, Client& client, const TlsContext& tls);

  Executor executor() { return socket_.get_executor(); }
  bool is_open() const { return socket_.is_open(); }

  /// OpenSSL's reason for a TLS protocol failure; empty if there was none.
  const std::string& tls_failure() const { return tls_failure_; }

  void read_some(std::span<char> buffer, Done done);
  void write_some(std::string_view bytes, Done done);

  /// Half-closes the connection: the client sees the end of the output, and reads go on.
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
  bool tls_ended_ = false;  // Nothing may be sent after a failure or a close_notify.
  std::string tls_failure_;
};

}  // namespace foveal::http
