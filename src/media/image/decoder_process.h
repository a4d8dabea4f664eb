#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/child_process.h"

namespace foveal {

/// One run of `foveal-video`, which is killed when this is destroyed. Failures are RequestErrors.
class DecoderProcess {
 public:
  enum class Task { kVideo, kTiles };  // See media/video/protocol.h and tile_protocol.h.

  struct Limits {
    std::chrono::milliseconds timeout{};  // Counts only the time spent waiting for its output.
    uint64_t memory_bytes = 0;            // It is killed if it takes far more.
    std::function<bool()> cancelled;
  };

  DecoderProcess(Task task, std::string_view request, std::string_view file, Limits limits);

  /// Reads exactly `bytes` bytes of its output.
  void read(void* to, size_t bytes);

 private:
  [[noreturn]] void report(const ChildFailure& failure) const;

  Task task_;
  std::chrono::milliseconds timeout_;
  std::chrono::steady_clock::duration waited_{};
  ChildProcess::Limits limits_;
  std::optional<ChildProcess> child_;
};

}  // namespace foveal
