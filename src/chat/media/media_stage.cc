#include "chat/media/media_stage.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace foveal {

MediaStage::MediaStage(std::shared_ptr<RequestMedia> media, std::vector<RequestMedia::Slot*> slots,
                       Begin begin, Done done)
    : media_(std::move(media)),
      slots_(std::move(slots)),
      begin_(std::move(begin)),
      done_(std::move(done)) {}

MediaStage::~MediaStage() {
  try {
    done_(error_);
  } catch (const std::exception& error) {
    log::error("a request's media could not be handed on: {}", error.what());
  }
}

void MediaStage::start(size_t at_a_time) {
  for (size_t i = 0; i < at_a_time; ++i) begin_next();
}

void MediaStage::begin_next() {
  const size_t index = next_++;
  if (index >= slots_.size() || media_->failed) return;
  std::shared_ptr<MediaTask> task;
  try {
    task = std::make_shared<MediaTask>(shared_from_this(), *slots_[index]);
    begin_(*task);
  } catch (...) {
    fail(std::current_exception(), *slots_[index]->part);
  }
}

void MediaStage::fail(const std::exception_ptr& error, const Part& part) {
  if (media_->failed.exchange(true)) return;
  try {
    std::rethrow_exception(error);
  } catch (const RequestError& refusal) {
    error_ = std::make_exception_ptr(refusal.at(part.field));
  } catch (...) {
    error_ = error;
  }
  media_->stop_waiting();
}

void MediaTask::post(WorkerPool& pool, Step step) {
  pool.post([self = shared_from_this(), step = std::move(step)] {
    try {
      self->media().cancellation->check();
      if (!self->media().failed) step(*self);
    } catch (...) {
      self->fail(std::current_exception());
    }
  });
}

void MediaTask::post_after_acquiring(Budget::Share& share, uint64_t amount, WorkerPool& pool,
                                     Step step) {
  const auto go_on = [self = shared_from_this(), &pool, step = std::move(step)] {
    self->post(pool, step);
  };
  if (share.take(amount, go_on)) go_on();
}

}  // namespace foveal
