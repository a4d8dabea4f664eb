#pragma once

#include <sys/types.h>

#include <string>

#include "server/http/listener.h"

namespace foveal::http {

/// Owns a Unix socket's file, and removes it on destruction.
class SocketFile {
 public:
  /// Adds to `bound` a socket at `path`, which refuses connections until `start_listening`. A
  /// socket that no process holds is replaced; anything else in the way is a LoadError.
  SocketFile(std::string path, BoundPort& bound);
  SocketFile(const SocketFile&) = delete;
  SocketFile& operator=(const SocketFile&) = delete;
  ~SocketFile();

 private:
  std::string path_;
  ino_t inode_ = 0;
};

}  // namespace foveal::http
