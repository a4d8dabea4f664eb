#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdio>
#include <stdexcept>

// What the server gives foveal-video, and how it answers.

namespace foveal {

constexpr int kFileDescriptor = 3;

template <class T>
T receive() {
  T value{};
  if (isatty(STDIN_FILENO) || std::fread(&value, sizeof value, 1, stdin) != 1) {
    throw std::runtime_error("foveal-video is started by foveal, not by hand");
  }
  return value;
}

inline void reply(const void* from, size_t bytes) {
  if (std::fwrite(from, 1, bytes, stdout) != bytes || std::fflush(stdout) != 0) {
    throw std::runtime_error("the server stopped reading");
  }
}

}  // namespace foveal
