#include "chat/metrics/stats_log.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace foveal {
namespace {

TEST(StatsLine, CoversTheTimeSinceTheLastAndIsIdleAfterAQuietPeriod) {
  LoadReading now{.computed_prompt_tokens = 100};
  StatsReporter reporter("Engine 000", now);
  now.time += std::chrono::seconds(10);
  now.computed_prompt_tokens += 25;
  now.generated_tokens += 1000;
  now.scheduler = {.running = 2, .waiting = 3, .held_share = 0.125, .preemptions = 4};
  EXPECT_EQ(reporter.report(now).text,
            "Engine 000: Avg prompt throughput: 2.5 tokens/s, Avg generation throughput: 100.0 "
            "tokens/s, Running: 2 reqs, Waiting: 3 reqs, Preemptions: 4, GPU KV cache usage: "
            "12.5%, Prefix cache hit rate: 0.0%");

  now.scheduler.running = now.scheduler.waiting = 0;
  for (const bool idle : {false, true}) {
    now.time += std::chrono::seconds(10);
    const StatsReporter::Line line = reporter.report(now);
    EXPECT_EQ(line.idle, idle);
    EXPECT_THAT(line.text,
                testing::HasSubstr(" 0.0 tokens/s, Running: 0 reqs, Waiting: 0 reqs, G"));
  }
}

TEST(StatsLine, HitRatesForgetAllButTheLastThousandRequests) {
  LoadReading now;
  StatsReporter reporter("Engine 000", now);
  const auto after_500_requests = [&](int hit_tokens) {
    now.time += std::chrono::seconds(10);
    now.finished_requests += 500;
    now.scheduler.prefix_queried_tokens += 100;
    now.scheduler.prefix_hit_tokens += hit_tokens;
    return reporter.report(now).text;
  };
  EXPECT_THAT(after_500_requests(0), testing::EndsWith(" 0.0%"));
  EXPECT_THAT(after_500_requests(80), testing::EndsWith(" 40.0%"));
  EXPECT_THAT(after_500_requests(80), testing::EndsWith(" 80.0%"));
}

}  // namespace
}  // namespace foveal
