#include "runner/timed_workers.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <ctime>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "base/system.h"

namespace foveal {
namespace {

constexpr std::chrono::milliseconds kWatchInterval{10};
constexpr size_t kTasksPerWorker = 2;  // Fewer would finish before another thread woke.

std::chrono::nanoseconds read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::chrono::nanoseconds time_of(std::thread& thread) {
  clockid_t clock{};
  pthread_getcpuclockid(thread.native_handle(), &clock);
  return read_clock(clock);
}

}  // namespace

std::chrono::nanoseconds thread_time() { return read_clock(CLOCK_THREAD_CPUTIME_ID); }

struct TimedWorkers::Board {
  std::mutex mutex;  // Guards the workers too.
  std::condition_variable posted;
  std::condition_variable done;
  std::vector<Task> tasks;
  size_t started = 0;
  size_t ended = 0;
  int abandoned = 0;  // Threads that are still at work.
  bool stopping = false;
};

struct TimedWorkers::Worker {
  std::thread thread;
  Task* task = nullptr;
  /// The thread's time when the watch first saw this task. Most tasks end unseen.
  std::optional<std::chrono::nanoseconds> first_seen;
  bool abandoned = false;
};

TimedWorkers::TimedWorkers(const char* name, int threads, int spare_threads)
    : name_(name),
      threads_(threads),
      most_threads_(threads + spare_threads),
      board_(std::make_shared<Board>()) {
  const std::lock_guard lock(board_->mutex);
  hire();
}

TimedWorkers::~TimedWorkers() {
  {
    const std::lock_guard lock(board_->mutex);
    board_->stopping = true;
  }
  board_->posted.notify_all();
  for (const auto& worker : workers_) worker->thread.join();
}

void TimedWorkers::run(std::vector<Task> tasks) {
  Board& board = *board_;
  const size_t count = tasks.size();
  std::unique_lock lock(board.mutex);
  board.tasks = std::move(tasks);
  hire();
  lock.unlock();
  for (size_t i = 0; i < workers_.size() && i * kTasksPerWorker < count; ++i) {
    board.posted.notify_one();
  }

  lock.lock();
  const auto is_done = [&] { return board.ended == count; };
  while (!workers_.empty() && !board.done.wait_for(lock, kWatchInterval, is_done)) {
    abandon_late_tasks();
    hire();
    if (board.started < count) board.posted.notify_all();
  }
  for (size_t i = board.started; i < count; ++i) board.tasks[i].on_failure(Failure::kNotStarted);
  board.tasks.clear();
  board.started = board.ended = 0;
}

void TimedWorkers::work(Board& board, Worker& worker) {
  std::unique_lock lock(board.mutex);
  while (true) {
    board.posted.wait(lock, [&] { return board.stopping || board.started < board.tasks.size(); });
    if (board.stopping) return;
    worker.task = &board.tasks[board.started++];
    worker.first_seen.reset();
    std::function<void()> job = std::exchange(worker.task->work, nullptr);
    lock.unlock();
    job();
    job = nullptr;
    lock.lock();
    if (worker.abandoned) {
      --board.abandoned;
      return;
    }
    worker.task = nullptr;
    if (++board.ended == board.tasks.size()) board.done.notify_one();
  }
}

void TimedWorkers::hire() {
  while (std::ssize(workers_) < std::min(threads_, most_threads_ - board_->abandoned)) {
    auto worker = std::make_shared<Worker>();
    try {
      worker->thread = std::thread([name = name_, board = board_, worker] {
        name_thread(name);
        work(*board, *worker);
      });
    } catch (const std::system_error&) {
      return;  // The system has no thread to spare now; the next call tries again.
    }
    workers_.push_back(std::move(worker));
  }
}

void TimedWorkers::abandon_late_tasks() {
  for (const auto& worker : workers_) {
    if (!worker->task) continue;
    const std::chrono::nanoseconds time = time_of(worker->thread);
    if (!worker->first_seen) worker->first_seen = time;
    if (time - *worker->first_seen <= worker->task->most_time) continue;

    const sched_param priority{};
    pthread_setschedparam(worker->thread.native_handle(), SCHED_IDLE, &priority);
    worker->thread.detach();
    worker->abandoned = true;
    ++board_->abandoned;
    ++board_->ended;
    worker->task->on_failure(Failure::kAbandoned);
  }
  std::erase_if(workers_, [](const auto& worker) { return worker->abandoned; });
}

}  // namespace foveal
