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

/// Compiles grammars so that slow ones hold up only each other. A job first runs under a short time
/// limit, its *trial*; if that expires, it restarts on the slow pool. The first job with a key is
/// the *leader*; later ones wait for it without holding a thread, then find its result cached.
class GrammarQueue {
 public:
  using Trial = std::optional<std::chrono::milliseconds>;

  struct Job {
    size_t key = 0;
    std::shared_ptr<Cancellation> cancellation;
    /// Given a time limit, it may throw TrialExpired, and is then called again without one.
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
