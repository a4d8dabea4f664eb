#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "chat/reply.h"
#include "scheduler/scheduler.h"

namespace foveal {

/// The traffic so far, under vLLM's metric names. One thread records; any may render.
class Metrics {
 public:
  using Clock = std::chrono::steady_clock;

  /// What is remembered of one choice from delta to delta.
  struct Timeline {
    Clock::time_point arrival;
    int prompt_tokens = 0;
    int tokens = 0;
    Clock::time_point first_token;
    Clock::time_point last_token;
  };

  Metrics();
  ~Metrics();

  void record(Timeline& timeline, const RequestUpdate::Times& times, const ChoiceDelta& delta);
  void record_error();

  /// In Prometheus' text format.
  std::string render(const std::string& model_name, const SchedulerStats& stats);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace foveal
