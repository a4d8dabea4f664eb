#pragma once

#include <sys/types.h>

#include <chrono>
#include <string_view>

#include "base/unique_fd.h"
#include "media/video/video.h"

namespace foveal {

/// One run of `foveal-video`, which is killed when this is destroyed. Failures are RequestErrors.
class DecoderProcess {
 public:
  /// `limits` must outlive it.
  DecoderProcess(std::string_view request, std::string_view clip, const VideoLimits& limits);
  DecoderProcess(const DecoderProcess&) = delete;
  DecoderProcess& operator=(const DecoderProcess&) = delete;
  ~DecoderProcess() { stop(); }

  /// Reads exactly `bytes` bytes of its output.
  void read(void* to, size_t bytes);

 private:
  void wait_for_output();
  void check_memory();
  [[noreturn]] void report_early_end();

  /// Returns its wait status.
  int stop();

  const VideoLimits* limits_;
  std::chrono::steady_clock::time_point deadline_;
  std::chrono::steady_clock::time_point next_memory_check_;
  UniqueFd output_;
  UniqueFd complaint_;
  pid_t id_ = 0;
};

}  // namespace foveal
