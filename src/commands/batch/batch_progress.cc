#include "commands/batch/batch_progress.h"

#include <unistd.h>

#include <cstdio>

#include "base/log.h"
#include "base/system.h"

namespace foveal::cli {
namespace {

constexpr std::chrono::milliseconds kRedrawInterval{200};
constexpr std::chrono::milliseconds kProgressLogInterval{10'000};
constexpr const char* kEraseLine = "\x1b[K";

std::string clock_text(double duration_s) {
  const auto seconds = static_cast<int64_t>(duration_s);
  return fmt::format("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

}  // namespace

BatchProgress::BatchProgress(int64_t total, bool may_redraw, const char* unit)
    : total_(total),
      unit_(unit),
      redraws_(may_redraw && isatty(STDERR_FILENO) && environment("TERM") != "dumb" &&
               log::enabled(log::Level::kInfo)),
      shown_(redraws_ ? start_ - kRedrawInterval : start_) {}

BatchProgress::~BatchProgress() {
  if (redraws_) std::fputs(kEraseLine, stderr);
}

void BatchProgress::update(int64_t answered, int64_t failed) {
  const Clock::time_point now = Clock::now();
  if (total_ == 0 || now - shown_ < (redraws_ ? kRedrawInterval : kProgressLogInterval)) return;
  shown_ = now;
  if (!redraws_) return log::info("{}", describe(answered, failed));
  // The cursor rests at the start, so that a line of the log takes this one's place.
  std::fputs((describe(answered, failed) + kEraseLine + '\r').c_str(), stderr);
}

std::string BatchProgress::describe(int64_t answered, int64_t failed) const {
  std::string text =
      fmt::format("{}/{} {} ({}%)", answered, total_, unit_, answered * 100 / total_);
  if (failed > 0) text += fmt::format(", {} failed", failed);
  if (answered > 0) {
    const double rate = answered / std::chrono::duration<double>(Clock::now() - start_).count();
    text += fmt::format(", {:.2f}/s, {} left", rate, clock_text((total_ - answered) / rate));
  }
  return text;
}

}  // namespace foveal::cli
