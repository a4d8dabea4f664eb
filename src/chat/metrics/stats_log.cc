#include "chat/metrics/stats_log.h"

#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/log.h"
#include "base/system.h"

namespace foveal {
namespace {

/// Hit rates cover the fewest whole periods that hold this many requests.
constexpr int64_t kHitRateRequests = 1000;

double percent_of(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : 100.0 * static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

StatsReporter::Line StatsReporter::report(const LoadReading& now) {
  const LoadReading before = std::exchange(last_, now);
  while (window_.size() > 1 &&
         now.finished_requests - window_[1].finished_requests >= kHitRateRequests) {
    window_.pop_front();
  }
  if (now.finished_requests > window_.back().finished_requests) window_.push_back(now);
  const LoadReading& start = window_.front();
  const SchedulerStats& stats = now.scheduler;

  const double seconds = std::chrono::duration<double>(now.time - before.time).count();
  const int64_t computed = now.computed_prompt_tokens - before.computed_prompt_tokens;
  const int64_t generated = now.generated_tokens - before.generated_tokens;
  std::string text = fmt::format(
      "{}: Avg prompt throughput: {:.1f} tokens/s, Avg generation throughput: {:.1f} "
      "tokens/s, Running: {} reqs, Waiting: {} reqs",
      name_, static_cast<double>(computed) / seconds, static_cast<double>(generated) / seconds,
      stats.running, stats.waiting);
  if (const int64_t preemptions = stats.preemptions - before.scheduler.preemptions) {
    text += fmt::format(", Preemptions: {}", preemptions);
  }
  text += fmt::format(
      ", GPU KV cache usage: {:.1f}%, Prefix cache hit rate: {:.1f}%", 100 * stats.held_share,
      percent_of(stats.prefix_hit_tokens - start.scheduler.prefix_hit_tokens,
                 stats.prefix_queried_tokens - start.scheduler.prefix_queried_tokens));
  if (const int64_t queries = now.media_queries - start.media_queries) {
    text += fmt::format(", MM cache hit rate: {:.1f}%",
                        percent_of(now.media_hits - start.media_hits, queries));
  }

  const bool busy = generated > 0 || stats.running > 0 || stats.waiting > 0;
  return {std::move(text), !std::exchange(was_busy_, busy) && !busy};
}

std::jthread start_stats_log(std::chrono::milliseconds interval, std::vector<StatsSource> sources) {
  std::vector<StatsReporter> reporters;
  reporters.reserve(sources.size());
  for (const StatsSource& source : sources) reporters.emplace_back(source.name, source.read());
  return std::jthread([=, sources = std::move(sources)](const std::stop_token& stop) mutable {
    name_thread("foveal-stats");
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    while (!sleeper.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
      for (size_t i = 0; i < sources.size(); ++i) {
        const StatsReporter::Line line = reporters[i].report(sources[i].read());
        log::write(line.idle ? log::Level::kDebug : log::Level::kInfo, line.text);
      }
    }
  });
}

}  // namespace foveal
