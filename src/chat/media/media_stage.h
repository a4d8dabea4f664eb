#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include "base/worker_pool.h"
#include "chat/media/request_media.h"

namespace foveal {

class MediaTask;

/// Runs a MediaTask for each of some slots of a request, a few at a time, so that requests take
/// turns on the threads. The first failure stops the rest. The destructor calls `done`.
class MediaStage : public std::enable_shared_from_this<MediaStage> {
 public:
  using Done = std::function<void(std::exception_ptr)>;
  using Begin = std::function<void(MediaTask&)>;

  /// `done` gets the first error, or null.
  MediaStage(std::shared_ptr<RequestMedia> media, std::vector<RequestMedia::Slot*> slots,
             Begin begin, Done done);
  MediaStage(const MediaStage&) = delete;
  MediaStage& operator=(const MediaStage&) = delete;
  ~MediaStage();

  /// Starts `at_a_time` tasks. `begin` may run on any thread, so it only posts a task's first step.
  void start(size_t at_a_time);

 private:
  friend class MediaTask;

  void begin_next();
  void fail(const std::exception_ptr& error, const Part& part);

  std::shared_ptr<RequestMedia> media_;
  std::vector<RequestMedia::Slot*> slots_;
  Begin begin_;
  Done done_;
  std::atomic<size_t> next_ = 0;
  std::exception_ptr error_;
};

/// The work on one slot: a chain of steps, each of which posts the next. It holds no thread between
/// steps. When its last reference goes, the stage begins the next slot.
class MediaTask : public std::enable_shared_from_this<MediaTask> {
 public:
  using Step = std::function<void(MediaTask&)>;

  MediaTask(std::shared_ptr<MediaStage> stage, RequestMedia::Slot& slot)
      : stage_(std::move(stage)), slot_(&slot) {}
  MediaTask(const MediaTask&) = delete;
  MediaTask& operator=(const MediaTask&) = delete;
  ~MediaTask() { stage_->begin_next(); }

  RequestMedia& media() const { return *stage_->media_; }
  RequestMedia::Slot& slot() const { return *slot_; }

  /// Runs `step` on `pool` unless the request has failed or was cancelled. A throw fails the stage.
  void post(WorkerPool& pool, Step step);

  /// As `post`, once `share` has taken `amount` from its budget.
  void post_after_acquiring(Budget::Share& share, uint64_t amount, WorkerPool& pool, Step step);

  void fail(const std::exception_ptr& error) { stage_->fail(error, *slot_->part); }

 private:
  std::shared_ptr<MediaStage> stage_;
  RequestMedia::Slot* slot_;
};

}  // namespace foveal
