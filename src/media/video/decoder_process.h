#pragma once

#include <sys/types.h>

#include <chrono>
#include <string_view>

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
  /// Owns a descriptor, renumbered so that it is none of those that the child is given.
  class Descriptor {
   public:
    Descriptor() = default;
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor();

    void adopt(int number);
    void hold_in_memory(std::string_view content);
    int number() const { return number_; }

   private:
    int number_ = -1;
  };

  void wait_for_output();
  void check_memory();
  [[noreturn]] void report_early_end();

  /// Returns its wait status.
  int stop();

  const VideoLimits* limits_;
  std::chrono::steady_clock::time_point deadline_;
  std::chrono::steady_clock::time_point next_memory_check_;
  Descriptor output_;
  Descriptor complaint_;
  pid_t id_ = 0;
};

}  // namespace foveal
