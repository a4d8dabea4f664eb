#pragma once

#include <cstddef>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

namespace foveal::http {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  ~Descriptor();

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

/// The sockets that hold one port, one for each address of a host.
struct BoundPort {
  std::vector<Descriptor> sockets;
  int port = 0;
};

/// Takes a port, which refuses connections until `start_listening`. An empty host is
/// loopback, and port 0 is any free one. Throws LoadError.
BoundPort bind_port(const std::string& host, int port);

/// Throws LoadError.
void start_listening(const BoundPort& bound);

struct Client {
  Descriptor socket;  // Negative if `error` is set.
  int family = 0;
  std::string peer;
  std::error_code error;
};

/// Takes the next waiting client, without blocking.
Client accept_client(int listener);

/// Lets the process open as many files as its hard limit allows: each client takes one.
/// Returns that number.
size_t raise_open_file_limit();

}  // namespace foveal::http
