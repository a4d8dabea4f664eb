#include "commands/bench/figures.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace foveal::load {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pair;

const std::vector<Record> kScript = {
    {.due = 10, .sent = 10, .arrivals = {10.1, 10.2, 10.5}, .prompt_tokens = 7, .output_tokens = 5},
    {.due = 10, .sent = 10.6, .arrivals = {10.9, 11.7}, .prompt_tokens = 8, .output_tokens = 2},
    {.due = 10, .sent = 12.1, .arrivals = {12.9}, .prompt_tokens = 9, .output_tokens = 1},
    {.sent = 10, .arrivals = {10.3}, .prompt_tokens = 100, .output_tokens = 100, .error = "cut"},
};

Latency latency_of(const std::string& key) {
  return compute_figures(kScript, {.metrics = {key}, .percentiles = {75, 100}}).latencies.at(0);
}

TEST(Figures, CountOnlyTheRequestsThatSucceeded) {
  const Figures figures = compute_figures(kScript, {});
  EXPECT_EQ(figures.completed, 3);
  EXPECT_EQ(figures.failed, 1);
  EXPECT_EQ(figures.input_tokens, 24);
  EXPECT_EQ(figures.output_tokens, 8);
  EXPECT_EQ(figures.peak_chunks, 4);
  EXPECT_EQ(figures.peak_requests, 2);
  EXPECT_FALSE(figures.good);
}

TEST(Figures, LatenciesFollowTheirDefinitions) {
  const Latency first = latency_of("ttft");  // 100, 300, 800
  EXPECT_NEAR(first.mean, 400, 1e-6);
  EXPECT_NEAR(first.median, 300, 1e-6);
  EXPECT_NEAR(first.deviation, std::sqrt(260'000.0 / 3), 1e-6);
  EXPECT_THAT(first.percentiles,
              ElementsAre(Pair(75, DoubleNear(550, 1e-6)), Pair(100, DoubleNear(800, 1e-6))));
  EXPECT_NEAR(latency_of("tpot").mean, (100 + 800) / 2.0, 1e-6);
  EXPECT_NEAR(latency_of("itl").mean, (100 + 300 + 800) / 3.0, 1e-6);
  EXPECT_NEAR(latency_of("e2el").mean, (500 + 1100 + 800) / 3.0, 1e-6);
  EXPECT_NEAR(latency_of("client_queue_time").median, 600, 1e-6);
  EXPECT_NEAR(latency_of("e2el_including_client_queue").median, 1700, 1e-6);
}

TEST(Figures, AGoodRequestMeetsEveryLimit) {
  EXPECT_EQ(compute_figures(kScript, {.goodput_ms = {{"tpot", 200}}}).good, 2);
  EXPECT_EQ(compute_figures(kScript, {.goodput_ms = {{"tpot", 200}, {"ttft", 500}}}).good, 1);
}

TEST(Arrivals, KeepTheRateAndVaryAsTheBurstinessSays) {
  constexpr int kCount = 20'000;
  for (const double burstiness : {0.25, 1.0, 4.0, std::numeric_limits<double>::infinity()}) {
    const std::vector<double> times = arrival_times(kCount, {.rate = 50, .burstiness = burstiness});
    EXPECT_DOUBLE_EQ(times.back(), kCount / 50.0);
    double squares = 0;
    for (int i = 1; i < kCount; ++i) squares += std::pow(50 * (times[i] - times[i - 1]) - 1, 2);
    EXPECT_NEAR(squares / kCount, 1 / burstiness, 0.1 / burstiness + 1e-9);
  }
}

TEST(RecordReader, StampsOnlyTheChunksThatCarryOutput) {
  Record record;
  RecordReader reader(record, true);
  double now = 0;
  for (const char* delta : {R"({"role":"assistant","content":""})", R"({"reasoning":"hm"})",
                            R"({"content":"a"})", R"({"content":""})", R"({"tool_calls":[]})",
                            R"({"tool_calls":[{}]})", R"({"content":null})", "{}"}) {
    reader.take(fmt::format("data: {{\"choices\":[{{\"delta\":{}}}]}}\n\n", delta), ++now);
  }
  reader.take("data: [DONE]", ++now);
  reader.end({.response = {.status = 200}}, now);
  EXPECT_EQ(record.error, "");
  EXPECT_EQ(record.text, "a");
  EXPECT_THAT(record.arrivals, ElementsAre(2, 3, 4, 6));
}

}  // namespace
}  // namespace foveal::load
