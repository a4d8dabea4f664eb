#pragma once

#include <chrono>
#include <functional>

namespace foveal {

/// Says that work has got further. Any thread may call it, and copies may outlive the work.
using Progress = std::function<void()>;

/// Runs `work` on a thread of its own, and rethrows what it throws. Returns false if it goes for
/// `patience` without progress. It is then left behind, so it must own all that it touches, and the
/// process will skip its teardown.
[[nodiscard]] bool run_unless_stuck(std::chrono::milliseconds patience,
                                    std::function<void(const Progress&)> work);

}  // namespace foveal
