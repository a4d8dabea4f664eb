#include "commands/bench/figures.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

namespace foveal::load {
namespace {

using Values = std::vector<double>;

struct LatencyKind {
  std::string_view key;
  std::string_view name;
  std::string_view title;
  void (*collect)(const Record& record, Values& seconds);
};

constexpr LatencyKind kLatencyKinds[] = {
    {"ttft", "TTFT", "Time to First Token",
     [](const Record& record, Values& to) { to.push_back(record.arrivals.front() - record.sent); }},
    {"tpot", "TPOT", "Time per Output Token (excl. 1st token)",
     [](const Record& record, Values& to) {
       const double span = record.arrivals.back() - record.arrivals.front();
       if (record.output_tokens > 1) to.push_back(span / (record.output_tokens - 1));
     }},
    {"itl", "ITL", "Inter-token Latency",
     [](const Record& record, Values& to) {
       for (size_t i = 1; i < record.arrivals.size(); ++i) {
         to.push_back(record.arrivals[i] - record.arrivals[i - 1]);
       }
     }},
    {"e2el", "E2EL", "End-to-end Latency",
     [](const Record& record, Values& to) { to.push_back(record.arrivals.back() - record.sent); }},
    {"client_queue_time", "Client Queue Time", "Client-side Queueing",
     [](const Record& record, Values& to) { to.push_back(record.sent - record.due); }},
    {"e2el_including_client_queue", "E2EL incl. Client Queue", "Queue-inclusive End-to-end Latency",
     [](const Record& record, Values& to) { to.push_back(record.arrivals.back() - record.due); }},
};

/// Interpolates between ranks, as numpy does.
double percentile_of(const Values& sorted, double percent) {
  const double rank = percent / 100 * (sorted.size() - 1);
  const auto below = static_cast<size_t>(rank);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)], rank - below);
}

Latency summarize(const LatencyKind& kind, std::span<const Record* const> records,
                  std::span<const double> percents) {
  Values values;
  for (const Record* record : records) kind.collect(*record, values);
  if (values.empty()) values.push_back(0);
  for (double& value : values) value *= 1000;
  std::ranges::sort(values);

  Latency latency{kind.key, kind.name, kind.title};
  latency.mean = std::reduce(values.begin(), values.end()) / values.size();
  latency.median = percentile_of(values, 50);
  double squares = 0;
  for (const double value : values) squares += (value - latency.mean) * (value - latency.mean);
  latency.deviation = std::sqrt(squares / values.size());
  for (const double percent : percents) {
    latency.percentiles.emplace_back(percent, percentile_of(values, percent));
  }
  return latency;
}

bool meets(const Record& record, const std::map<std::string, double>& limits_ms) {
  return std::ranges::all_of(limits_ms, [&](const auto& limit) {
    Values seconds;
    std::ranges::find(kLatencyKinds, limit.first, &LatencyKind::key)->collect(record, seconds);
    return seconds.empty() || seconds.front() <= limit.second / 1000;
  });
}

void find_peaks(std::span<const Record* const> records, Figures& figures) {
  double start = std::numeric_limits<double>::max();
  for (const Record* record : records) start = std::min(start, record->sent);
  const auto second_of = [&](double time) { return static_cast<int64_t>(time - start); };
  std::map<int64_t, int> chunks;
  std::map<int64_t, int> open_changes;
  for (const Record* record : records) {
    for (const double time : record->arrivals) {
      figures.peak_chunks = std::max(figures.peak_chunks, ++chunks[second_of(time)]);
    }
    ++open_changes[second_of(record->sent)];
    --open_changes[second_of(record->arrivals.back()) + 1];
  }
  int open = 0;
  for (const auto& [second, change] : open_changes) {
    figures.peak_requests = std::max(figures.peak_requests, open += change);
  }
}

}  // namespace

bool is_latency_name(std::string_view key) {
  return std::ranges::count(kLatencyKinds, key, &LatencyKind::key) > 0;
}

Figures compute_figures(std::span<const Record> records, const ReportOptions& options) {
  Figures figures;
  if (!options.goodput_ms.empty()) figures.good = 0;
  std::vector<const Record*> succeeded;
  for (const Record& record : records) {
    if (!record.succeeded()) continue;
    succeeded.push_back(&record);
    figures.input_tokens += record.prompt_tokens;
    figures.output_tokens += record.output_tokens;
    if (figures.good && meets(record, options.goodput_ms)) ++*figures.good;
  }
  figures.completed = std::ssize(succeeded);
  figures.failed = std::ssize(records) - figures.completed;
  find_peaks(succeeded, figures);
  for (const LatencyKind& kind : kLatencyKinds) {
    if (std::ranges::count(options.metrics, kind.key) == 0) continue;
    figures.latencies.push_back(summarize(kind, succeeded, options.percentiles));
  }
  return figures;
}

}  // namespace foveal::load
