#include "server/http/socket_file.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace foveal::http {
namespace {

const sockaddr* as_generic(const sockaddr_un& address) {
  return reinterpret_cast<const sockaddr*>(&address);
}

[[noreturn]] void fail_to_bind(const std::string& path, int error) {
  throw LoadError("--uds {} cannot be used: {}; choose a path in a folder that you may write to",
                  quote(path), std::generic_category().message(error));
}

void remove_if_stale(const std::string& path, const sockaddr_un& address) {
  struct stat file{};
  if (lstat(path.c_str(), &file) != 0) return;
  if (!S_ISSOCK(file.st_mode)) {
    throw LoadError("--uds {} exists and is not a socket; choose another path", quote(path));
  }
  // A datagram probe is refused only if no process holds the socket. A stream probe would also be
  // refused by a server that is still loading its model.
  const UniqueFd probe(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (connect(probe.get(), as_generic(address), sizeof address) == 0 || errno == EPROTOTYPE) {
    throw LoadError("--uds {} is already in use; stop what holds it, or choose another path",
                    quote(path));
  }
  if (errno != ECONNREFUSED || unlink(path.c_str()) != 0) fail_to_bind(path, errno);
}

}  // namespace

SocketFile::SocketFile(std::string path, BoundPort& bound) : path_(std::move(path)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path_.size() >= sizeof address.sun_path) {
    throw LoadError("--uds {} is too long; a socket's path may have {} bytes", quote(path_),
                    sizeof address.sun_path - 1);
  }
  path_.copy(address.sun_path, path_.size());
  remove_if_stale(path_, address);

  UniqueFd listener(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  struct stat file{};
  if (listener.get() < 0 || bind(listener.get(), as_generic(address), sizeof address) != 0 ||
      lstat(path_.c_str(), &file) != 0) {
    fail_to_bind(path_, errno);
  }
  inode_ = file.st_ino;
  bound.sockets.push_back(std::move(listener));
}

SocketFile::~SocketFile() {
  // Someone may have put another file in its place.
  struct stat file{};
  if (lstat(path_.c_str(), &file) == 0 && S_ISSOCK(file.st_mode) && file.st_ino == inode_) {
    unlink(path_.c_str());
  }
}

}  // namespace foveal::http
