#include "base/worker_pool.h"

#include <exception>
#include <utility>

#include "base/log.h"
#include "base/system.h"

namespace foveal {
namespace {

void log_escaped_error() noexcept {
  try {
    try {
      throw;
    } catch (const std::exception& error) {
      log::error("a background task failed: {}", error.what());
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): it has no message, or there is no memory for it.
  }
}

}  // namespace

WorkerPool::WorkerPool(const char* name, int threads) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this, name] {
      name_thread(name);
      work();
    });
  }
}

WorkerPool::~WorkerPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void WorkerPool::post(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  wake_.notify_one();
}

void WorkerPool::work() {
  while (true) {
    std::function<void()> task;
    {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
      if (tasks_.empty()) return;
      task = std::move(tasks_.front());
      tasks_.pop_front();
    }
    try {
      task();
    } catch (...) {
      log_escaped_error();
    }
  }
}

}  // namespace foveal
