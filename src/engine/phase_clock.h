#pragma once

#include <fmt/format.h>

#include <chrono>
#include <string>
#include <string_view>
#include <utility>

namespace foveal {

/// Times the phases of a start, for the log.
class PhaseClock {
 public:
  void end(std::string_view phase) {
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double> taken = now - std::exchange(last_, now);
    summary_ += fmt::format("{}{} {:.2f} s", summary_.empty() ? "" : ", ", phase, taken.count());
  }

  const std::string& summary() const { return summary_; }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  std::string summary_;
};

}  // namespace foveal
