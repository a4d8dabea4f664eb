#pragma once

#include <cstddef>
#include <string>
#include <system_error>
#include <vector>

#include "base/unique_fd.h"

namespace foveal::http {

/// The sockets that hold one port, one for each address of a host.
struct BoundPort {
  std::vector<UniqueFd> sockets;
  int port = 0;
};

/// Binds a port, which refuses connections until `start_listening`. An empty host is loopback, and
/// port 0 is any free one. Throws LoadError.
BoundPort bind_port(const std::string& host, int port);

/// Throws LoadError.
void start_listening(const BoundPort& bound);

struct Client {
  UniqueFd socket;  // Negative if `error` is set.
  int family = 0;
  std::string peer;
  std::error_code error;
};

/// Takes the next waiting client, without blocking.
Client accept_client(int listener);

/// Returns the limit on open files, after raising it to the hard limit: each client takes one.
size_t raise_open_file_limit();

}  // namespace foveal::http
