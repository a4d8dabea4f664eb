#include "server/http/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "server/http/http_server.h"

namespace foveal::http {
namespace {

// The kernel lowers this to net.core.somaxconn.
constexpr int kBacklog = 65535;

struct Address {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  bool is_ipv6() const { return storage.ss_family == AF_INET6; }

  in_port_t& port() {
    return is_ipv6() ? reinterpret_cast<sockaddr_in6*>(&storage)->sin6_port
                     : reinterpret_cast<sockaddr_in*>(&storage)->sin_port;
  }

  bool operator==(const Address& other) const {
    return size == other.size && std::memcmp(&storage, &other.storage, size) == 0;
  }
};

void set_option(const UniqueFd& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

std::vector<Address> resolve(std::string host) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
    throw LoadError("--host {} is not an address or a known name: {}", quote(host),
                    gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::vector<Address> addresses;
  for (; found != nullptr; found = found->ai_next) {
    Address address{.size = found->ai_addrlen};
    std::memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
    if (std::ranges::find(addresses, address) == addresses.end()) addresses.push_back(address);
  }
  return addresses;
}

[[noreturn]] void fail_to_take(int port, int error) {
  if (error == EADDRINUSE) {
    throw LoadError("port {} is already in use; stop what holds it, or choose another with --port",
                    port);
  }
  throw LoadError("cannot listen on port {}: {}; choose another with --port", port,
                  std::generic_category().message(error));
}

/// Adds a socket for `address`, unless this machine lacks the address or its whole family.
void try_bind(Address address, BoundPort& bound) {
  UniqueFd socket(
      ::socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket.get() < 0) {
    if (errno == EAFNOSUPPORT) return;
    fail_to_take(bound.port, errno);
  }
  if (address.is_ipv6()) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  address.port() = htons(bound.port);
  // Try without SO_REUSEADDR first: until it listens, such a socket shares its port with any second
  // server. Set it only if the bind fails, as it does for TIME_WAIT sockets of an earlier run.
  if (bind(socket.get(), address.get(), address.size) != 0) {
    if (errno == EADDRNOTAVAIL) return;
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind(socket.get(), address.get(), address.size) != 0) fail_to_take(bound.port, errno);
  }
  if (getsockname(socket.get(), address.get(), &address.size) != 0) fail_to_take(bound.port, errno);
  bound.port = ntohs(address.port());
  bound.sockets.push_back(std::move(socket));
}

std::string describe(Address address) {
  char text[NI_MAXHOST] = "";
  getnameinfo(address.get(), address.size, text, sizeof text, nullptr, 0, NI_NUMERICHOST);
  std::string_view host = text;
  // A dual-stack socket sees IPv4 clients under this prefix.
  constexpr std::string_view kMapped = "::ffff:";
  if (host.starts_with(kMapped)) host.remove_prefix(kMapped.size());
  const int port = ntohs(address.port());
  return host.find(':') == std::string_view::npos ? fmt::format("{}:{}", host, port)
                                                  : fmt::format("[{}]:{}", host, port);
}

}  // namespace

BoundPort bind_port(const std::string& host, int port) {
  if (port < 0 || port > 65535) throw LoadError("--port must be from 0 to 65535, not {}", port);
  BoundPort bound{.port = port};
  for (const Address& address : resolve(host.empty() ? "127.0.0.1" : host))
    try_bind(address, bound);
  if (host.empty()) try_bind(resolve("::1").front(), bound);
  if (host == kEveryInterface && bound.sockets.empty()) try_bind(resolve("0.0.0.0").front(), bound);
  if (bound.sockets.empty()) {
    throw LoadError("--host {} is not an address of this machine; 0.0.0.0 stands for all of them",
                    quote(host));
  }
  return bound;
}

void start_listening(const BoundPort& bound) {
  for (const UniqueFd& socket : bound.sockets) {
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (listen(socket.get(), kBacklog) != 0) fail_to_take(bound.port, errno);
  }
}

Client accept_client(int listener) {
  Address address;
  UniqueFd socket(accept4(listener, address.get(), &address.size, SOCK_CLOEXEC));
  if (socket.get() < 0) return {UniqueFd(), 0, "", {errno, std::generic_category()}};
  if (address.storage.ss_family == AF_UNIX) return {std::move(socket), AF_UNIX, "unix", {}};
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // TCP keepalive detects a client that vanishes without closing while it waits for a reply.
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  return {std::move(socket), address.storage.ss_family, describe(address), {}};
}

size_t raise_open_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return SIZE_MAX;
  const rlim_t before = limit.rlim_cur;
  limit.rlim_cur = limit.rlim_max;
  return setrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : before;
}

}  // namespace foveal::http
