#include "base/rendezvous.h"

#include <chrono>
#include <thread>

#include "base/error.h"

namespace foveal {
namespace {

constexpr uint32_t kAbandoned = 1;
constexpr uint32_t kOneMeeting = 2;

/// How long a thread spins before it sleeps: several times the cost of waking it.
constexpr std::chrono::microseconds kTimeAwake(300);

}  // namespace

void Rendezvous::meet() {
  const uint32_t before = state_;
  if ((before & kAbandoned) == 0) {
    if (++arrived_ == threads_) {
      arrived_ = 0;
      state_ += kOneMeeting;
      state_.notify_all();
      return;
    }
    const auto bedtime = std::chrono::steady_clock::now() + kTimeAwake;
    while (state_ == before && std::chrono::steady_clock::now() < bedtime) {
      std::this_thread::yield();
    }
    state_.wait(before);
    if (state_ != (before | kAbandoned)) return;
  }
  throw DeviceError("another rank has stopped");
}

void Rendezvous::abandon() {
  state_ |= kAbandoned;
  state_.notify_all();
}

}  // namespace foveal
