#include "runner/timed_workers.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace foveal {
namespace {

using namespace std::chrono_literals;

/// A letter for each job: 'd' if it was done, 'a' if abandoned, and 'n' if not started.
std::string outcomes(TimedWorkers& workers, const std::vector<std::function<void()>>& jobs) {
  std::string letters(jobs.size(), 'd');
  std::vector<TimedWorkers::Task> tasks;
  tasks.reserve(jobs.size());
  for (size_t i = 0; i < jobs.size(); ++i) {
    tasks.push_back({jobs[i], 30ms, [&letters, i](TimedWorkers::Failure failure) {
                       letters[i] = failure == TimedWorkers::Failure::kAbandoned ? 'a' : 'n';
                     }});
  }
  workers.run(std::move(tasks));
  return letters;
}

TEST(TimedWorkers, TimeSpentOffTheProcessorDoesNotCount) {
  TimedWorkers workers("test", 1, 1);
  std::atomic<int> done = 0;
  const auto nap = [&] {
    std::this_thread::sleep_for(100ms);
    ++done;
  };
  EXPECT_EQ(outcomes(workers, {nap, nap}), "dd");
  EXPECT_EQ(done, 2);
  EXPECT_EQ(outcomes(workers, {}), "");
}

TEST(TimedWorkers, AnAbandonedThreadIsReplacedUpToALimit) {
  TimedWorkers workers("test", 1, 1);
  const auto released = std::make_shared<std::atomic<bool>>(false);
  const auto endless = [released] {
    while (!*released) continue;
  };
  int done = 0;
  const auto quick = [&] { ++done; };
  EXPECT_EQ(outcomes(workers, {endless, quick, endless, quick}), "adan");
  EXPECT_EQ(outcomes(workers, {quick}), "n");
  EXPECT_EQ(done, 1);

  *released = true;
  while (outcomes(workers, {quick}) == "n") std::this_thread::sleep_for(1ms);
  EXPECT_EQ(done, 2);
}

}  // namespace
}  // namespace foveal
