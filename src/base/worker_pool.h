#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace foveal {

/// A fixed number of threads that start tasks in the order posted. With one thread, tasks also
/// finish in that order. The destructor runs what is left.
class WorkerPool {
 public:
  WorkerPool(const char* name, int threads);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  /// A task handles its own errors; one that escapes is logged.
  void post(std::function<void()> task);

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace foveal
