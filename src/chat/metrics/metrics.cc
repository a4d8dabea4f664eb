#include "chat/metrics/metrics.h"

#include <fmt/format.h>
#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <span>
#include <utility>
#include <vector>

namespace foveal {
namespace {

double seconds_between(Metrics::Clock::time_point from, Metrics::Clock::time_point to) {
  return std::chrono::duration<double>(to - from).count();
}

using Families = std::vector<prometheus::MetricFamily>;
using Buckets = prometheus::Histogram::BucketBoundaries;

constexpr auto kGauge = prometheus::MetricType::Gauge;
constexpr auto kCounter = prometheus::MetricType::Counter;

/// Pairs of a metric's name and its retired vLLM name, which old dashboards still query.
constexpr std::pair<std::string_view, std::string_view> kRetiredNames[] = {
    {"vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"},
    {"vllm:prefix_cache_queries_total", "vllm:gpu_prefix_cache_queries_total"},
    {"vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"},
    {"vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"}};

/// 1, 2, 5, 10, 20 and so on.
Buckets token_count_buckets(int most) {
  Buckets buckets;
  for (int64_t scale = 1;; scale *= 10) {
    for (const int digit : {1, 2, 5}) {
      if (digit * scale > most) return buckets;
      buckets.push_back(static_cast<double>(digit * scale));
    }
  }
}

prometheus::ClientMetric sample(double value) {
  prometheus::ClientMetric metric;
  metric.gauge.value = metric.counter.value = value;
  return metric;
}

/// Returns a gauge or counter for a value that is kept outside the registry.
prometheus::MetricFamily reading(const char* name, const char* help, prometheus::MetricType type,
                                 double value) {
  return {.name = name, .help = help, .type = type, .metric = {sample(value)}};
}

/// The same for several values, told apart by `label`.
prometheus::MetricFamily readings(const char* name, const char* help, prometheus::MetricType type,
                                  const char* label,
                                  std::initializer_list<std::pair<const char*, double>> values) {
  prometheus::MetricFamily family{.name = name, .help = help, .type = type};
  for (const auto& [key, value] : values) {
    family.metric.emplace_back(sample(value)).label.push_back({label, key});
  }
  return family;
}

/// Returns a histogram of counts kept outside the registry. The last count is the +Inf bucket's.
prometheus::MetricFamily counted(const char* name, const char* help, const auto& bounds,
                                 std::span<const int64_t> counts, double sum) {
  prometheus::ClientMetric metric;
  prometheus::ClientMetric::Histogram& histogram = metric.histogram;
  histogram.sample_sum = sum;
  for (size_t i = 0; i < counts.size(); ++i) {
    histogram.sample_count += counts[i];
    histogram.bucket.push_back(
        {histogram.sample_count,
         i < bounds.size() ? bounds[i] : std::numeric_limits<double>::infinity()});
  }
  return {
      .name = name, .help = help, .type = prometheus::MetricType::Histogram, .metric = {metric}};
}

prometheus::MetricFamily step_sizes(const SchedulerStats& stats) {
  return counted("vllm:iteration_tokens_total", "Tokens in a step.",
                 SchedulerStats::kStepTokenBounds, stats.steps,
                 static_cast<double>(stats.step_tokens));
}

prometheus::MetricFamily encoder_family(const TimeHistogram& times) {
  return counted("foveal:media_encode_time_seconds",
                 "The vision encoder's time in a step that has media.",
                 TimeHistogram::kBoundSeconds, times.counts, times.total_seconds);
}

Families scheduler_families(const SchedulerStats& stats) {
  return {reading("vllm:num_requests_running", "Requests being run.", kGauge, stats.running),
          reading("vllm:num_requests_waiting", "Requests in the queue.", kGauge, stats.waiting),
          readings("vllm:num_requests_waiting_by_reason", "Requests in the queue, by reason.",
                   kGauge, "reason",
                   {{"capacity", stats.waiting - stats.deferred}, {"deferred", stats.deferred}}),
          reading("vllm:kv_cache_usage_perc", "The share of the cache in use, from 0 to 1.", kGauge,
                  stats.held_share),
          reading("vllm:num_preemptions_total", "Times that a request was preempted.", kCounter,
                  stats.preemptions),
          reading("vllm:prefix_cache_queries_total", "Tokens looked up in the prefix cache.",
                  kCounter, stats.prefix_queried_tokens),
          reading("vllm:prefix_cache_hits_total", "Tokens found in the prefix cache.", kCounter,
                  stats.prefix_hit_tokens),
          readings("vllm:prompt_tokens_cached_by_source_total",
                   "Tokens found in the prefix cache, by where it held them.", kCounter, "source",
                   {{"device", stats.prefix_hit_tokens},
                    {"host", 0},
                    {"p2p", 0},
                    {"disk", 0},
                    {"external_unspecified", 0}}),
          reading("vllm:external_prefix_cache_queries_total", "Always 0: no cache is external.",
                  kCounter, 0),
          reading("vllm:external_prefix_cache_hits_total", "Always 0: no cache is external.",
                  kCounter, 0),
          reading("vllm:gpu_prefix_cache_hit_rate",
                  "Prefix cache hits over queries, since the start.", kGauge,
                  static_cast<double>(stats.prefix_hit_tokens) /
                      static_cast<double>(std::max<int64_t>(1, stats.prefix_queried_tokens))),
          readings("vllm:engine_sleep_state", "The engine is always awake.", kGauge, "sleep_state",
                   {{"awake", 1}, {"weights_offloaded", 0}, {"discard_all", 0}}),
          step_sizes(stats)};
}

Families draft_families(const DraftStats& stats, int max_drafts) {
  if (max_drafts == 0) return {};
  prometheus::MetricFamily by_position{.name = "vllm:spec_decode_num_accepted_tokens_per_pos_total",
                                       .help = "Accepted drafts, by their place in a step.",
                                       .type = kCounter};
  for (int i = 0; i < max_drafts; ++i) {
    by_position.metric.emplace_back(sample(stats.accepted_by_position[i]))
        .label.push_back({"position", std::to_string(i)});
  }
  return {reading("vllm:spec_decode_num_drafts_total", "Times that a sequence verified drafts.",
                  kCounter, stats.drafts),
          reading("vllm:spec_decode_num_draft_tokens_total", "Drafts verified.", kCounter,
                  stats.draft_tokens),
          reading("vllm:spec_decode_num_accepted_tokens_total", "Drafts accepted.", kCounter,
                  stats.accepted_tokens),
          by_position};
}

prometheus::MetricFamily rejections(const SchedulerStats& stats) {
  return readings("vllm:admission_rejections_total", "Requests turned away by a queue limit.",
                  kCounter, "reason",
                  {{"max_num_queued_reqs", stats.rejected_for_requests},
                   {"max_num_queued_tokens", stats.rejected_for_tokens}});
}

prometheus::MetricFamily cache_settings(const ModelInfo& model) {
  prometheus::MetricFamily family =
      reading("vllm:cache_config_info", "The cache's settings, as labels.", kGauge, 1);
  for (const auto& [name, value] : model.cache_settings)
    family.metric.front().label.push_back({name, value});
  return family;
}

void add_retired_names(Families& families) {
  for (const auto& [name, retired] : kRetiredNames) {
    prometheus::MetricFamily copy =
        *std::ranges::find(families, name, &prometheus::MetricFamily::name);
    copy.name = retired;
    copy.help = fmt::format("The old name of {}.", name);
    families.push_back(std::move(copy));
  }
}

void add_label(std::span<prometheus::MetricFamily> families, const char* name,
               const std::string& value) {
  for (prometheus::MetricFamily& family : families) {
    for (prometheus::ClientMetric& metric : family.metric) metric.label.push_back({name, value});
  }
}

/// The text format wants all series of a name together.
void merge_families(Families from, Families& to) {
  for (prometheus::MetricFamily& family : from) {
    const auto same = std::ranges::find(to, family.name, &prometheus::MetricFamily::name);
    if (same == to.end()) {
      to.push_back(std::move(family));
    } else {
      std::ranges::move(family.metric, std::back_inserter(same->metric));
    }
  }
}

}  // namespace

struct Metrics::Series {
  Series(const Engine& replica, int max_model_len)
      : engine(&replica), count_buckets(token_count_buckets(max_model_len)) {}

  prometheus::Counter& counter(const char* name, const char* help,
                               const prometheus::Labels& labels = {}) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add(labels);
  }
  prometheus::Counter& finished(const char* reason) {
    return counter("vllm:request_success_total", "Requests that ended, by reason.",
                   {{"finished_reason", reason}});
  }
  prometheus::Counter& prompt_tokens_from(const char* source) {
    return counter("vllm:prompt_tokens_by_source_total", "Prompt tokens, by where they came from.",
                   {{"source", source}});
  }
  prometheus::Histogram& histogram(const char* name, const char* help, const Buckets& buckets) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add({}, buckets);
  }

  void add_counts(LoadReading& to) const {
    const auto whole_number = [](const prometheus::Counter& from) {
      return static_cast<int64_t>(from.Value());
    };
    to.computed_prompt_tokens += whole_number(computed);
    to.generated_tokens += whole_number(generated);
    to.finished_requests += ended;
    to.media_queries += whole_number(media_queries);
    to.media_hits += whole_number(media_hits);
  }

  const Engine* engine;
  prometheus::Registry registry;
  std::atomic<int64_t> ended = 0;
  Buckets count_buckets;
  Buckets first_token_buckets = {.001, .005, .01, .02, .04, .06, .08, .1, .25, .5,  .75,
                                 1,    2.5,  5,   7.5, 10,  20,  40,  80, 160, 640, 2560};
  Buckets token_buckets = {.01, .025, .05, .075, .1,  .15, .2, .3, .4, .5,
                           .75, 1,    2.5, 5,    7.5, 10,  20, 40, 80};
  Buckets request_buckets = {.3, .5, .8, 1,  1.5, 2,   2.5, 5,   10,   15,  20,
                             30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680};
  Buckets media_buckets{TimeHistogram::kBoundSeconds.begin(), TimeHistogram::kBoundSeconds.end()};

  prometheus::Counter& prompt_tokens = counter("vllm:prompt_tokens_total", "Prompt tokens read.");
  prometheus::Counter& generated = counter("vllm:generation_tokens_total", "Tokens generated.");
  prometheus::Counter& cached =
      counter("vllm:prompt_tokens_cached_total", "Prompt tokens that the cache served.");
  prometheus::Counter& computed = prompt_tokens_from("local_compute");
  prometheus::Counter& from_cache = prompt_tokens_from("local_cache_hit");
  prometheus::Counter& transferred = prompt_tokens_from("external_kv_transfer");  // Always 0.
  /// In the order of Ending::Reason. Tool calls are a stop.
  std::array<prometheus::Counter*, 5> endings = {&finished("stop"), &finished("length"),
                                                 &finished("abort"), &finished("repetition"),
                                                 &finished("stop")};
  prometheus::Counter& errors = finished("error");
  prometheus::Counter& corrupted =
      counter("vllm:corrupted_requests_total", "Requests whose logits were not finite.");
  prometheus::Counter& media_queries =
      counter("vllm:mm_cache_queries_total", "Images and videos looked up.");
  prometheus::Counter& media_hits =
      counter("vllm:mm_cache_hits_total", "Images and videos found prepared.");

  prometheus::Histogram& choices =
      histogram("vllm:request_params_n", "The n of requests.", {1, 2, 5, 10, 20});
  prometheus::Histogram& preemptions =
      histogram("vllm:request_num_preemptions", "Times that one request was preempted.",
                {1, 2, 3, 4, 5, 10, 20});
  prometheus::Histogram& longest_output =
      histogram("vllm:request_max_num_generation_tokens",
                "Tokens in the longest of a prompt's n outputs.", count_buckets);
  prometheus::Histogram& prompt_length =
      histogram("vllm:request_prompt_tokens", "Tokens in a prompt.", count_buckets);
  prometheus::Histogram& computed_length =
      histogram("vllm:request_prefill_kv_computed_tokens",
                "Tokens in a prompt that the cache did not serve.", count_buckets);
  prometheus::Histogram& output_length =
      histogram("vllm:request_generation_tokens", "Tokens in an output.", count_buckets);
  prometheus::Histogram& output_limit =
      histogram("vllm:request_params_max_tokens", "The max_tokens of requests.", count_buckets);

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
  prometheus::Histogram& media_fetch =
      histogram("foveal:media_fetch_time_seconds",
                "Downloading or reading one media file, with all its tries.", media_buckets);
  prometheus::Histogram& media_decoding =
      histogram("foveal:media_decode_time_seconds", "Decoding and resizing one image or video.",
                media_buckets);
};

Metrics::Metrics(const Engine& engine, const PendingRequests& pending, const ChatOptions& options)
    : engine_(&engine), pending_(&pending) {
  for (const Engine* replica : engine.replicas()) {
    series_.push_back(std::make_unique<Series>(*replica, engine.info().max_model_len));
  }
  const TrafficLogOptions& logging = options.logging;
  if (logging.stats_interval.count() == 0) return;

  std::vector<StatsSource> sources;
  if (logging.aggregate_engine_logging) {
    sources.push_back(
        {fmt::format("{} Engines Aggregated", series_.size()), [this] { return load(); }});
  } else {
    for (size_t i = 0; i < series_.size(); ++i) {
      sources.push_back({fmt::format("Engine {:03}", i), [this, i] {
                           LoadReading own{.time = Clock::now(), .scheduler = stats_of(i)};
                           series_[i]->add_counts(own);
                           return own;
                         }});
    }
  }
  stats_log_ = start_stats_log(logging.stats_interval, std::move(sources));
}

Metrics::~Metrics() = default;

LoadReading Metrics::load() const {
  LoadReading all{.time = Clock::now(), .scheduler = with_pending(engine_->stats())};
  for (const auto& series : series_) series->add_counts(all);
  return all;
}

SchedulerStats Metrics::with_pending(SchedulerStats stats) const {
  const auto pending = static_cast<int>(pending_->sequences());
  stats.waiting += pending;
  stats.deferred += pending;
  return stats;
}

SchedulerStats Metrics::stats_of(size_t replica) const {
  const SchedulerStats stats = series_[replica]->engine->stats();
  return replica == 0 ? with_pending(stats) : stats;
}

void Metrics::record(Timeline& timeline, const RequestUpdate::Times& times,
                     const ChoiceDelta& delta) {
  Series& series = *series_[timeline.replica];
  if (!delta.tokens.empty() || !delta.pooled.empty()) {
    if (timeline.tokens == 0) {
      timeline.first_token = times.now;
      series.prompt_tokens.Increment(timeline.prompt_tokens);
      series.computed.Increment(timeline.prompt_tokens - timeline.cached_tokens);
      series.cached.Increment(timeline.cached_tokens);
      series.from_cache.Increment(timeline.cached_tokens);
      series.first_token.Observe(seconds_between(timeline.arrival, times.now));
    } else {
      series.token_gap.Observe(seconds_between(timeline.last_token, times.now));
    }
    timeline.last_token = times.now;
    timeline.tokens += static_cast<int>(delta.tokens.size());
    series.generated.Increment(static_cast<double>(delta.tokens.size()));
  }
  if (!delta.ending) return;
  series.endings[static_cast<int>(delta.ending->reason)]->Increment();
  series.whole.Observe(seconds_between(timeline.arrival, times.now));
  series.prompt_length.Observe(timeline.prompt_tokens);
  series.output_length.Observe(timeline.tokens);
  series.output_limit.Observe(timeline.max_tokens);
  series.preemptions.Observe(timeline.preemptions);
  ++series.ended;
  // A request that was cancelled before its first step spent all its time in the queue.
  const bool ran = times.first_step != Clock::time_point();
  series.queue.Observe(seconds_between(times.admitted, ran ? times.first_step : times.now));
  if (timeline.tokens == 0 && delta.pooled.empty()) return;

  series.computed_length.Observe(timeline.prompt_tokens - timeline.cached_tokens);
  const double decoding = seconds_between(timeline.first_token, timeline.last_token);
  series.prefill.Observe(seconds_between(times.first_step, timeline.first_token));
  series.inference.Observe(seconds_between(times.first_step, timeline.last_token));
  series.decode.Observe(decoding);
  if (timeline.tokens > 1) series.mean_token_gap.Observe(decoding / (timeline.tokens - 1));
}

void Metrics::record_error(int replica) { series_[replica]->errors.Increment(); }

void Metrics::record_corruption(int replica) { series_[replica]->corrupted.Increment(); }

void Metrics::record_prompt(int replica, int n, int longest_output) {
  series_[replica]->choices.Observe(n);
  series_[replica]->longest_output.Observe(longest_output);
}

void Metrics::record_media_lookup(bool hit) {
  series_.front()->media_queries.Increment();
  if (hit) series_.front()->media_hits.Increment();
}

void Metrics::record_media_fetch(Clock::time_point start) {
  series_.front()->media_fetch.Observe(seconds_between(start, Clock::now()));
}

void Metrics::record_media_decoding(Clock::time_point start) {
  series_.front()->media_decoding.Observe(seconds_between(start, Clock::now()));
}

std::string Metrics::render(const std::string& model_name) {
  Families families;
  for (size_t i = 0; i < series_.size(); ++i) {
    const Series& series = *series_[i];
    const SchedulerStats stats = stats_of(i);
    Families own = scheduler_families(stats);
    merge_families(draft_families(stats.drafts, series.engine->info().max_drafts), own);
    own.push_back(encoder_family(series.engine->encoder_times()));
    std::ranges::move(series.registry.Collect(), std::back_inserter(own));
    add_retired_names(own);
    // As in vLLM, the cache's settings have no model_name, and rejections no engine.
    own.insert(own.begin(), cache_settings(series.engine->info()));
    add_label(own, "engine", std::to_string(i));
    merge_families(std::move(own), families);
  }
  families.push_back(rejections(engine_->stats()));
  std::ranges::move(front_end_.collect(), std::back_inserter(families));
  add_label(std::span(families).subspan(1), "model_name", model_name);
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace foveal
