#pragma once

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#include "server/http/http_server.h"
#include "server/http/listener.h"

namespace foveal::http {

/// How long a test waits for something that should happen before it fails instead of hanging.
inline constexpr std::chrono::seconds kPatience{30};

/// Hands values from the network thread to a test.
template <class T>
class Mailbox {
 public:
  void put(T value) {
    const std::lock_guard lock(mutex_);
    values_.push_back(std::move(value));
    filled_.notify_one();
  }

  T take() {
    std::unique_lock lock(mutex_);
    if (!filled_.wait_for(lock, kPatience, [&] { return !values_.empty(); })) {
      throw std::runtime_error("nothing arrived");
    }
    T value = std::move(values_.front());
    values_.pop_front();
    return value;
  }

  bool empty() {
    const std::lock_guard lock(mutex_);
    return values_.empty();
  }

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<T> values_;
};

/// A blocking client that sends exactly the bytes that it is given, on the loopback interface.
class RawClient {
 public:
  explicit RawClient(int family = AF_INET)
      : family_(family), socket_(socket(family, SOCK_STREAM, 0)) {
    const timeval patience{.tv_sec = kPatience.count()};
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  }

  bool connect(int port) {
    const sockaddr_in four{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    const sockaddr_in6 six{AF_INET6, htons(port), 0, in6addr_loopback};
    return 0 ==
           (family_ == AF_INET
                ? ::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&four), sizeof four)
                : ::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&six), sizeof six));
  }

  void send(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (sent < 0) throw std::runtime_error("the server stopped reading");
      bytes.remove_prefix(sent);
    }
  }

  void finish_sending() { shutdown(socket_.get(), SHUT_WR); }

  /// Up to and including `end`.
  std::string read_until(std::string_view end) {
    while (received_.find(end) == std::string::npos) need_more();
    return take(received_.find(end) + end.size());
  }

  std::string read_head() { return read_until("\r\n\r\n"); }

  /// The body of the next reply, which must have a Content-Length.
  std::string read_body() {
    const std::string head = read_head();
    constexpr std::string_view kLength = "Content-Length: ";
    const size_t length = std::stoul(head.substr(head.find(kLength) + kLength.size()));
    while (received_.size() < length) need_more();
    return take(length);
  }

  std::string read_until_closed() {
    while (receive()) {
    }
    return take(received_.size());
  }

 private:
  bool receive() {
    char bytes[65536];
    const ssize_t size = recv(socket_.get(), bytes, sizeof bytes, 0);
    if (size < 0) throw std::system_error(errno, std::generic_category(), "after " + take(200));
    received_.append(bytes, size);
    return size > 0;
  }

  void need_more() {
    if (!receive()) throw std::runtime_error("the server closed after " + take(200));
  }

  std::string take(size_t size) {
    std::string taken = received_.substr(0, size);
    received_.erase(0, size);
    return taken;
  }

  int family_;
  UniqueFd socket_;
  std::string received_;
};

}  // namespace foveal::http
