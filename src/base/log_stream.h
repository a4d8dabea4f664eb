#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace foveal::log {

/// Writes lines to a descriptor without waiting for whoever reads it. A line goes out within the
/// call if it can; otherwise it waits in a bounded backlog, which a thread of its own sends. If the
/// backlog or the disk is full, lines are dropped, and a later line says how many.
class Stream {
 public:
  Stream(int descriptor, size_t max_backlog_bytes)
      : descriptor_(descriptor), max_backlog_bytes_(max_backlog_bytes) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  /// `line` ends with a line break.
  void write(std::string_view line);

  /// Waits up to `patience` for the backlog to leave.
  void flush(std::chrono::milliseconds patience);

 private:
  void send_what_fits();
  void send_backlog();

  int descriptor_;
  size_t max_backlog_bytes_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string backlog_;
  size_t dropped_ = 0;
  bool in_line_ = false;  // The last byte sent was not a line break.
  bool stopping_ = false;
  std::thread sender_;
};

}  // namespace foveal::log
