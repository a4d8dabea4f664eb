#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/worker_pool.h"
#include "chat/cancellation.h"

namespace foveal {

/// Runs compilations so that slow ones hold up only each other. Each first gets a short trial; one
/// that needs more starts again on other threads. Jobs with one key wait for the first of them
/// without holding a thread, and then find its result cached.
class GrammarQueue {
 public:
  using Trial = std::optional<std::chrono::milliseconds>;

  struct Job {
    size_t key = 0;
    std::shared_ptr<Cancellation> cancellation;
    /// Given a trial time, it may throw TrialExpired, and is then called again without.
    std::function<void(Trial)> compile;
    std::function<void(std::exception_ptr)> done;  // With the error or null.
  };

  GrammarQueue(int quick_threads, int slow_threads);

  /// Every job must be done before the queue is destroyed.
  void post(Job job);

 private:
  void start(Job job, bool leads);
  void attempt(const Job& job, bool leads, Trial trial);
  void release_followers(const Job& leader);

  std::mutex mutex_;
  std::unordered_map<size_t, std::vector<Job>> followers_;  // For each key that has a leader.
  WorkerPool slow_threads_;
  WorkerPool quick_threads_;
};

}  // namespace foveal
