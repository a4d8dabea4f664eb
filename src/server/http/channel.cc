#include "server/http/channel.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <boost/asio/post.hpp>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace foveal::http {

Channel::Channel(boost::asio::io_context& io, Client& client, const TlsContext& tls)
    : socket_(io), tls_(tls ? SSL_new(tls.get()) : nullptr, SSL_free) {
  socket_.assign({client.family, 0}, client.socket.get());
  client.socket.release();
  if (!tls) return;
  socket_.non_blocking(true);
  if (!tls_ || SSL_set_fd(tls_.get(), socket_.native_handle()) != 1) {
    throw Error("cannot set up TLS ({})", take_tls_error());
  }
  SSL_set_accept_state(tls_.get());
}

void Channel::read_some(std::span<char> buffer, Done done) {
  if (!tls_) {
    return socket_.async_read_some(boost::asio::buffer(buffer.data(), buffer.size()),
                                   std::move(done));
  }
  repeat_until_done(
      [=, this](size_t* size) {
        return SSL_read_ex(tls_.get(), buffer.data(), buffer.size(), size);
      },
      std::move(done));
}

void Channel::write_some(std::string_view bytes, Done done) {
  if (!tls_) return socket_.async_write_some(boost::asio::buffer(bytes), std::move(done));
  repeat_until_done(
      [=, this](size_t* size) {
        return SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), size);
      },
      std::move(done));
}

void Channel::repeat_until_done(TlsCall call, Done done) {
  ERR_clear_error();
  size_t bytes = 0;
  const int outcome = SSL_get_error(tls_.get(), call(&bytes));
  if (outcome == SSL_ERROR_WANT_READ || outcome == SSL_ERROR_WANT_WRITE) {
    return socket_.async_wait(
        outcome == SSL_ERROR_WANT_READ ? Socket::wait_read : Socket::wait_write,
        [this, call = std::move(call),
         done = std::move(done)](const boost::system::error_code& error) mutable {
          // Once closed, the descriptor that OpenSSL holds may be another client's.
          if (error || !is_open()) return done(boost::asio::error::operation_aborted, 0);
          repeat_until_done(std::move(call), std::move(done));
        });
  }
  boost::system::error_code error;
  if (outcome == SSL_ERROR_ZERO_RETURN) {
    error = boost::asio::error::eof;
  } else if (outcome != SSL_ERROR_NONE) {
    error = boost::asio::error::connection_aborted;
    if (outcome == SSL_ERROR_SSL && !tls_ended_) tls_failure_ = take_tls_error();
    tls_ended_ = true;
  }
  boost::asio::post(executor(), [done = std::move(done), error, bytes] { done(error, bytes); });
}

void Channel::send_close_notify() {
  if (!tls_ || std::exchange(tls_ended_, true)) return;
  if (SSL_is_init_finished(tls_.get())) SSL_shutdown(tls_.get());
}

void Channel::finish_writing() {
  send_close_notify();
  boost::system::error_code ignored;
  std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
}

void Channel::close() {
  send_close_notify();
  boost::system::error_code ignored;
  std::ignore = socket_.close(ignored);
}

}  // namespace foveal::http
