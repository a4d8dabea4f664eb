#pragma once

#include <atomic>
#include <functional>
#include <mutex>

namespace foveal {

/// Stops one request, at whatever stage it has reached. Any thread may call it.
class Cancellation {
 public:
  void cancel();
  bool cancelled() const { return cancelled_; }

  /// Throws RequestError if cancelled.
  void check() const;

  /// Sets the one function that `cancel` calls; it runs at once if that has already happened.
  void on_cancel(std::function<void()> callback);

 private:
  std::mutex mutex_;
  std::atomic<bool> cancelled_ = false;
  std::function<void()> callback_;
};

}  // namespace foveal
