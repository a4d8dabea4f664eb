#include "chat/cancellation.h"

#include <utility>

#include "base/error.h"

namespace foveal {

void Cancellation::cancel() {
  std::unique_lock lock(mutex_);
  cancelled_ = true;
  const std::function<void()> callback = std::exchange(callback_, nullptr);
  lock.unlock();
  if (callback) callback();
}

void Cancellation::check() const {
  if (cancelled_) {
    throw RequestError(RequestError::Kind::kUnavailable, "", "the request was cancelled");
  }
}

void Cancellation::on_cancel(std::function<void()> callback) {
  {
    const std::lock_guard lock(mutex_);
    callback_ = std::move(callback);
  }
  if (cancelled_) cancel();
}

}  // namespace foveal
