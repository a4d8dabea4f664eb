#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace foveal::cli {

/// Tells standard error how far a batch is: on a terminal in one line that is redrawn, and
/// otherwise in an occasional line of the log.
class BatchProgress {
 public:
  BatchProgress(int64_t total, bool may_redraw, const char* unit = "requests");
  BatchProgress(const BatchProgress&) = delete;
  BatchProgress& operator=(const BatchProgress&) = delete;
  ~BatchProgress();

  void set_total(int64_t total) { total_ = total; }

  /// It may be called far more often than it shows anything.
  void update(int64_t answered, int64_t failed);

 private:
  using Clock = std::chrono::steady_clock;

  std::string describe(int64_t answered, int64_t failed) const;

  int64_t total_;
  const char* unit_;
  bool redraws_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_;
};

}  // namespace foveal::cli
