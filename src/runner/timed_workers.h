#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

namespace foveal {

/// The CPU time that the calling thread has used.
std::chrono::nanoseconds thread_time();

/// Threads for work that cannot be interrupted and may take very long. A task that passes its time
/// is abandoned: it keeps its thread, at the lowest priority, and a new thread takes that one's
/// place. Time is the thread's own CPU time, so a busy machine makes no task late.
class TimedWorkers {
 public:
  enum class Failure {
    kAbandoned,
    kNotStarted,  // Abandoned tasks hold every thread that there may be.
  };

  struct Task {
    /// It must not throw, and must own all that it touches, since it may outlive the workers.
    std::function<void()> work;
    std::chrono::nanoseconds most_time{};
    std::function<void(Failure)> on_failure;  // Called by `run`, on its own thread.
  };

  /// There are never more than `threads + spare_threads`, abandoned ones included.
  TimedWorkers(const char* name, int threads, int spare_threads);
  TimedWorkers(const TimedWorkers&) = delete;
  TimedWorkers& operator=(const TimedWorkers&) = delete;
  /// It does not wait for abandoned tasks.
  ~TimedWorkers();

  /// Returns once each task has ended or failed. One thread at a time may call it.
  void run(std::vector<Task> tasks);

 private:
  struct Board;
  struct Worker;

  static void work(Board& board, Worker& worker);
  void hire();
  void abandon_late_tasks();

  const char* name_;
  int threads_;
  int most_threads_;
  std::shared_ptr<Board> board_;
  std::vector<std::shared_ptr<Worker>> workers_;  // Without the abandoned ones.
};

}  // namespace foveal
