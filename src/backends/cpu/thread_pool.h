#pragma once

#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace foveal::cpu {

/// Shares out the tasks of one job at a time among the caller and `threads - 1` workers.
///
/// A job ends when its tasks do, not when every worker has seen it, so a worker that is asleep or
/// has lost its core delays nothing. Workers spin between the jobs of a step, and sleep soon after.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  /// Calls `body(task, thread)` for each task below `tasks`, starting them in order. If one throws,
  /// the rest may be skipped, and the exception comes out here.
  template <class Body>
  void run(int tasks, const Body& body) {
    run_job({tasks, &body, [](const void* closure, int task, int thread) {
               (*static_cast<const Body*>(closure))(task, thread);
             }});
  }

 private:
  struct Job {
    int tasks = 0;
    const void* closure = nullptr;
    void (*call)(const void* closure, int task, int thread) = nullptr;
  };

  /// A number that threads wait on: spinning at first, then asleep.
  class alignas(64) Counter {
   public:
    std::atomic<int> value = 0;

    void wait_until(bool (*ready)(int value));

    /// Follows a change to `value` that a thread may be waiting for.
    void wake();

   private:
    std::atomic<int> sleepers_ = 0;
    std::atomic<int> wakings_ = 0;
  };

  void run_job(const Job& job);
  void take_tasks(int thread);
  void work(int thread);
  void stop();

  Counter unclaimed_;
  Counter unfinished_;
  Job job_;  // Read only by a thread that holds one of its tasks.
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
  std::vector<std::thread> workers_;
};

}  // namespace foveal::cpu
