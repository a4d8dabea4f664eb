#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "scheduler/scheduler.h"

namespace foveal {

/// The server's load at one moment. The counts are totals since start-up.
struct LoadReading {
  std::chrono::steady_clock::time_point time;
  SchedulerStats scheduler;
  int64_t computed_prompt_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t finished_requests = 0;
  int64_t media_queries = 0;
  int64_t media_hits = 0;
};

/// Turns each reading into vLLM's periodic log line, which covers the time since the one before.
class StatsReporter {
 public:
  struct Line {
    std::string text;
    bool idle = false;  // Nothing happened in this period or the last.
  };

  StatsReporter(std::string name, const LoadReading& first)
      : name_(std::move(name)), last_(first), window_{first} {}

  Line report(const LoadReading& now);

 private:
  std::string name_;
  LoadReading last_;
  bool was_busy_ = false;
  std::deque<LoadReading> window_;  // Hit rates cover the time since its first reading.
};

struct StatsSource {
  std::string name;  // Opens its line, such as "Engine 000".
  std::function<LoadReading()> read;
};

/// Returns a thread that logs each source's line every `interval`; idle lines at debug level.
std::jthread start_stats_log(std::chrono::milliseconds interval, std::vector<StatsSource> sources);

}  // namespace foveal
