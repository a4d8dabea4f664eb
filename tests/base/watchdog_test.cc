#include "base/watchdog.h"

#include <gtest/gtest.h>

#include <chrono>
#include <memory>
#include <thread>

#include "base/error.h"

namespace foveal {
namespace {

// Work that is stuck changes how the process ends, so tests/faults covers it.

TEST(Watchdog, WorkMayOutlastThePatienceWhileItProgresses) {
  constexpr std::chrono::milliseconds kPatience{1000};
  const auto end = std::chrono::steady_clock::now() + kPatience * 3 / 2;
  EXPECT_TRUE(run_unless_stuck(kPatience, [end](const Progress& progress) {
    while (std::chrono::steady_clock::now() < end) {
      progress();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }));
}

TEST(Watchdog, WhatWorkThrowsReachesTheCaller) {
  const auto work = [](const Progress& /*progress*/) { throw LoadError("broken"); };
  EXPECT_THROW((void)run_unless_stuck(std::chrono::hours(1), work), LoadError);
}

}  // namespace
}  // namespace foveal
