#include "backends/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <chrono>
#include <utility>

#include "base/system.h"

namespace foveal::cpu {
namespace {

/// Longer than the serial work between two ops, and several times the cost of waking a thread.
constexpr std::chrono::microseconds kSpinTime(300);

/// Between yields, which hand the core to any thread that has real work.
constexpr int kSpinsPerYield = 256;

/// As a number of unclaimed tasks, this or less ends the workers.
constexpr int kStop = -(1 << 30);

}  // namespace

void ThreadPool::Counter::wait_until(bool (*ready)(int value)) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int spin = 0; spin < kSpinsPerYield; ++spin) {
      if (ready(value)) return;
      hwy::Pause();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);

  // One waking ends the wait even if others took all the tasks, so that the next job finds this
  // thread spinning. Callers check again.
  const int wakings = wakings_;
  ++sleepers_;
  if (!ready(value)) wakings_.wait(wakings);
  --sleepers_;
}

void ThreadPool::Counter::wake() {
  if (sleepers_ == 0) return;
  ++wakings_;
  wakings_.notify_all();
}

ThreadPool::ThreadPool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back(&ThreadPool::work, this, thread);
    }
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  unclaimed_.value = kStop;
  unclaimed_.wake();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run_job(const Job& job) {
  if (job.tasks <= 1 || workers_.empty()) {
    for (int task = 0; task < job.tasks; ++task) job.call(job.closure, task, 0);
    return;
  }
  job_ = job;
  unfinished_.value = job.tasks;
  unclaimed_.value = job.tasks;
  unclaimed_.wake();
  take_tasks(0);
  while (unfinished_.value != 0) unfinished_.wait_until([](int tasks) { return tasks == 0; });
  if (failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::take_tasks(int thread) {
  int finished = 0;
  // Those who come too late for the last task take the count a little below zero.
  while (unclaimed_.value > 0) {
    const int left = unclaimed_.value.fetch_sub(1);
    if (left <= 0) break;
    try {
      if (!failed_) job_.call(job_.closure, job_.tasks - left, thread);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    ++finished;
  }
  if (finished > 0 && unfinished_.value.fetch_sub(finished) == finished) unfinished_.wake();
}

void ThreadPool::work(int thread) {
  name_thread("foveal-cpu");
  while (unclaimed_.value > kStop) {
    unclaimed_.wait_until([](int tasks) { return tasks > 0 || tasks <= kStop; });
    take_tasks(thread);
  }
}

}  // namespace foveal::cpu
