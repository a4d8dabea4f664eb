#include "base/watchdog.h"

#include <atomic>
#include <future>
#include <memory>
#include <thread>
#include <utility>

#include "base/abrupt_exit.h"

namespace foveal {
namespace {

/// The time-out is waited out in parts, so that suspending the process uses up only one of them.
constexpr int kPartsOfPatience = 10;

}  // namespace

bool run_unless_stuck(std::chrono::milliseconds patience,
                      std::function<void(const Progress&)> work) {
  const auto progressed = std::make_shared<std::atomic<bool>>(false);
  // What the work owns is destroyed within the task, since that may get stuck too.
  std::packaged_task<void()> task([progressed, work = std::move(work)]() mutable {
    std::exchange(work, nullptr)([progressed] { *progressed = true; });
  });
  std::future<void> done = task.get_future();
  std::thread thread(std::move(task));

  const auto part = std::chrono::microseconds(patience) / kPartsOfPatience;
  for (int idle_parts = 0; done.wait_for(part) != std::future_status::ready;) {
    idle_parts = progressed->exchange(false) ? 0 : idle_parts + 1;
    if (idle_parts < kPartsOfPatience) continue;
    thread.detach();
    skip_teardown_at_exit();
    return false;
  }
  thread.join();
  done.get();
  return true;
}

}  // namespace foveal
