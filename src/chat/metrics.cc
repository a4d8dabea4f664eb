#include "chat/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <vector>

namespace foveal {
namespace {

double seconds_between(Metrics::Clock::time_point from, Metrics::Clock::time_point to) {
  return std::chrono::duration<double>(to - from).count();
}

/// A value that the scheduler keeps, as a series of its own.
prometheus::MetricFamily reading(const char* name, const char* help, prometheus::MetricType type,
                                 double value) {
  prometheus::ClientMetric metric;
  metric.gauge.value = metric.counter.value = value;
  return {.name = name, .help = help, .type = type, .metric = {metric}};
}

}  // namespace

struct Metrics::Series {
  using Buckets = prometheus::Histogram::BucketBoundaries;

  prometheus::Counter& counter(const char* name, const char* help,
                               const prometheus::Labels& labels = {}) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add(labels);
  }
  prometheus::Counter& finished(const char* reason) {
    return counter("vllm:request_success_total", "Requests that ended, by reason.",
                   {{"finished_reason", reason}});
  }
  prometheus::Histogram& histogram(const char* name, const char* help, const Buckets& buckets) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add({}, buckets);
  }

  prometheus::Registry registry;
  Buckets first_token_buckets = {.001, .005, .01, .02, .04, .06, .08, .1, .25, .5,  .75,
                                 1,    2.5,  5,   7.5, 10,  20,  40,  80, 160, 640, 2560};
  Buckets token_buckets = {.01, .025, .05, .075, .1,  .15, .2, .3, .4, .5,
                           .75, 1,    2.5, 5,    7.5, 10,  20, 40, 80};
  Buckets request_buckets = {.3, .5, .8, 1,  1.5, 2,   2.5, 5,   10,   15,  20,
                             30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680};

  prometheus::Counter& prompt_tokens = counter("vllm:prompt_tokens_total", "Prompt tokens read.");
  prometheus::Counter& generated = counter("vllm:generation_tokens_total", "Tokens generated.");
  /// In the order of Ending::Reason.
  std::array<prometheus::Counter*, 5> endings = {&finished("stop"), &finished("length"),
                                                 &finished("abort"), &finished("repetition"),
                                                 endings[0]};
  prometheus::Histogram& choices =
      histogram("vllm:request_params_n", "The n of requests.", {1, 2, 5, 10, 20});
  prometheus::Counter& media_queries =
      counter("vllm:mm_cache_queries_total", "Pictures and clips looked up.");
  prometheus::Counter& media_hits =
      counter("vllm:mm_cache_hits_total", "Pictures and clips found prepared.");
  prometheus::Counter& errors = finished("error");
  prometheus::Histogram& first_token = histogram(
      "vllm:time_to_first_token_seconds", "From arrival to the first token.", first_token_buckets);
  prometheus::Histogram& token_gap =
      histogram("vllm:inter_token_latency_seconds", "From one token to the next.", token_buckets);
  prometheus::Histogram& mean_token_gap =
      histogram("vllm:request_time_per_output_token_seconds",
                "A request's mean time from one token to the next.", token_buckets);
  prometheus::Histogram& whole =
      histogram("vllm:e2e_request_latency_seconds", "From arrival to the end.", request_buckets);
  prometheus::Histogram& queue = histogram("vllm:request_queue_time_seconds",
                                           "From admission to the first step.", request_buckets);
  prometheus::Histogram& inference =
      histogram("vllm:request_inference_time_seconds", "From the first step to the last token.",
                request_buckets);
  prometheus::Histogram& prefill =
      histogram("vllm:request_prefill_time_seconds", "From the first step to the first token.",
                request_buckets);
  prometheus::Histogram& decode = histogram("vllm:request_decode_time_seconds",
                                            "From the first token to the last.", request_buckets);
};

Metrics::Metrics(const Engine& engine, const ChatOptions& /*options*/)
    : engine_(&engine), series_(std::make_unique<Series>()) {}

Metrics::~Metrics() = default;

void Metrics::record(Timeline& timeline, const RequestUpdate::Times& times,
                     const ChoiceDelta& delta) {
  if (!delta.tokens.empty()) {
    if (timeline.tokens == 0) {
      timeline.first_token = times.now;
      series_->prompt_tokens.Increment(timeline.prompt_tokens);
      series_->first_token.Observe(seconds_between(timeline.arrival, times.now));
    } else {
      series_->token_gap.Observe(seconds_between(timeline.last_token, times.now));
    }
    timeline.last_token = times.now;
    timeline.tokens += static_cast<int>(delta.tokens.size());
    series_->generated.Increment(static_cast<double>(delta.tokens.size()));
  }
  if (!delta.ending) return;
  series_->endings[static_cast<int>(delta.ending->reason)]->Increment();
  series_->whole.Observe(seconds_between(timeline.arrival, times.now));
  if (timeline.tokens == 0) return;

  const double decoding = seconds_between(timeline.first_token, timeline.last_token);
  series_->queue.Observe(seconds_between(times.admitted, times.first_step));
  series_->prefill.Observe(seconds_between(times.first_step, timeline.first_token));
  series_->inference.Observe(seconds_between(times.first_step, timeline.last_token));
  series_->decode.Observe(decoding);
  if (timeline.tokens > 1) series_->mean_token_gap.Observe(decoding / (timeline.tokens - 1));
}

void Metrics::record_error() { series_->errors.Increment(); }

void Metrics::record_prompt(int n, int /*longest_output*/) { series_->choices.Observe(n); }

void Metrics::record_media_lookup(bool hit) {
  series_->media_queries.Increment();
  if (hit) series_->media_hits.Increment();
}

std::string Metrics::render(const std::string& model_name) {
  const SchedulerStats stats = engine_->stats();
  constexpr auto kGauge = prometheus::MetricType::Gauge;
  constexpr auto kCounter = prometheus::MetricType::Counter;
  std::vector<prometheus::MetricFamily> families = series_->registry.Collect();
  families.insert(
      families.end(),
      {reading("vllm:num_requests_running", "Requests being run.", kGauge, stats.running),
       reading("vllm:num_requests_waiting", "Requests in the queue.", kGauge, stats.waiting),
       reading("vllm:kv_cache_usage_perc", "The share of the cache in use, from 0 to 1.", kGauge,
               stats.held_share),
       reading("vllm:num_preemptions_total", "Times that a request was set aside.", kCounter,
               stats.preemptions),
       reading("vllm:prefix_cache_queries_total", "Tokens looked up in the prefix cache.", kCounter,
               stats.prefix_queried_tokens),
       reading("vllm:prefix_cache_hits_total", "Tokens found in the prefix cache.", kCounter,
               stats.prefix_hit_tokens)});
  for (prometheus::MetricFamily& family : families) {
    for (prometheus::ClientMetric& metric : family.metric) {
      metric.label.push_back({"engine", "0"});
      metric.label.push_back({"model_name", model_name});
    }
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace foveal
